"""The one training loop: every estimator, update rule and number of workers runs through it."""

from collections import deque
from collections.abc import Callable

import numpy as np

from dist_pg.experience.batch import Batch
from dist_pg.experience.snapshot import Snapshot
from dist_pg.learning.interface import BaseLearner
from dist_pg.process import interrupts
from dist_pg.progress.meter import Meter
from dist_pg.sampling.sources import Source


def train(
    learner: BaseLearner,
    source: Source,
    meter: Meter,
    *,
    is_done: Callable[[], bool],
    after_update: Callable[[], None],
) -> None:
    snapshots: deque[Snapshot] = deque(maxlen=learner.config.lag + 1)

    while not is_done():
        meter.follow(learner.config)
        snapshots.append(learner.snapshot())
        batches: list[Batch[np.ndarray]] = []
        missing = learner.config.fresh_steps

        with meter.timing("waiting"):
            for delivery in source.deliveries(snapshots[0]):
                accepted = learner.accepts(delivery.version)
                meter.count_delivery(delivery, accepted=accepted)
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
            meter.count_update(metrics, alive=source.alive, restarts=source.restarts)
        after_update()
