"""The one training loop: every estimator, update rule and number of workers runs through it."""

from collections.abc import Callable

from dist_pg.experience.snapshot import Opponent
from dist_pg.process import interrupts
from dist_pg.trainer.run_state import RunState


def train(
    state: RunState, *, is_done: Callable[[], bool], after_update: Callable[[], None]
) -> None:
    feed, source, meter = state.feed, state.source, state.meter
    assert feed and source

    while not is_done():
        meter.follow(state.learner.config)
        opponent = _opponent(state)
        with meter.timing("waiting"):
            for receipt in feed.gather(opponent):
                meter.count(receipt)
                if state.league:
                    state.league = state.league.after(receipt.matches)

        # A stop waits for the update's end, so that no checkpoint holds half of one.
        with interrupts.deferred():
            with meter.timing("learning"):
                metrics = feed.update()
            if not metrics:
                continue
            if state.league:
                metrics["league/rating"] = state.league.rating
            meter.count_update(metrics, alive=source.alive, restarts=source.restarts)
        after_update()


def _opponent(state: RunState) -> Opponent | None:
    """One of the league, which today's policy may join first."""
    if not state.league:
        return None
    learner = state.learner
    state.league = state.league.before_an_update(
        learner.snapshot, learner.env_steps, learner.config
    )
    return state.league.opponent(seed=(learner.config.seed, learner.version))
