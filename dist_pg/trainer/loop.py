"""The one training loop: every estimator, update rule and number of workers runs through it."""

import dataclasses
from collections import deque
from collections.abc import Callable

import numpy as np

from dist_pg.experience.batch import Batch
from dist_pg.experience.snapshot import Snapshot
from dist_pg.process import interrupts
from dist_pg.trainer.run_state import RunState


def train(
    state: RunState, *, is_done: Callable[[], bool], after_update: Callable[[], None]
) -> None:
    learner, source, meter = state.learner, state.source, state.meter
    assert source
    snapshots: deque[Snapshot] = deque(maxlen=learner.config.lag + 1)

    while not is_done():
        meter.follow(learner.config)
        snapshots.append(_snapshot(state))
        batches: list[Batch[np.ndarray]] = []
        missing = learner.config.fresh_steps

        with meter.timing("waiting"):
            for delivery in source.deliveries(snapshots[0]):
                accepted = learner.accepts(delivery.version)
                meter.count_delivery(delivery, accepted=accepted)
                if state.league:
                    state.league = state.league.after(delivery.matches)
                if accepted:
                    batches += delivery.batches
                    missing -= delivery.steps
                if missing <= 0:
                    break

        # A resize may have lowered max_lag while they were gathered.
        batches = [batch for batch in batches if learner.accepts(batch.version)]
        if not batches:
            continue

        # A stop waits for the update's end, so that no checkpoint holds half of one.
        with interrupts.deferred():
            with meter.timing("learning"):
                metrics = learner.update(batches)
            if state.league:
                metrics["league/rating"] = state.league.rating
            meter.count_update(metrics, alive=source.alive, restarts=source.restarts)
        after_update()


def _snapshot(state: RunState) -> Snapshot:
    """With a league, one of its members goes along as the opponent."""
    learner, snapshot = state.learner, state.learner.snapshot()
    if not state.league:
        return snapshot
    state.league = state.league.before_an_update(snapshot, learner.env_steps, learner.config)
    opponent = state.league.opponent(seed=(learner.config.seed, snapshot.version))
    return dataclasses.replace(snapshot, opponent=opponent)
