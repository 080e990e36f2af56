"""Plain words on what limits a run, each with the setting to change."""

import logging
from typing import Literal

from dist_pg.config import Config
from dist_pg.progress.meter import Meter

log = logging.getLogger(__name__)


def bottleneck(learner_waiting: float, workers_waiting: float) -> Literal["sampling", "learner"]:
    return "sampling" if learner_waiting > workers_waiting else "learner"


def before_training(config: Config) -> None:
    if config.worker_count > 1 and config.updates_per_round >= 1.5:
        log.warning(
            "Fragments are at their floor, so one round of %d workers makes %.1f updates, and that "
            "lag costs return. Raise sampling.fresh_steps to %d.",
            config.worker_count,
            config.updates_per_round,
            config.parallel_envs * config.fragment,
        )
    if config.lag < config.lag_bound < config.transit_lag - 2:
        log.warning(
            "With %d workers, max_lag %d will drop many batches. Raise it, or set it to null.",
            config.worker_count,
            config.lag_bound,
        )


def after_training(config: Config, meter: Meter) -> None:
    if not config.workers:
        return
    learner, workers = meter.waiting_shares
    if bottleneck(learner, workers) == "sampling":
        verdict = "Sampling limits this run; more workers help if there are cores for them"
    else:
        verdict = "The learner limits this run; lower learner.passes or raise learner.minibatch"
    waits = f"The learner waited {learner:.0%} of the time and the workers {workers:.0%}"
    log.info("%s. %s.", waits, verdict)
    if dropped := meter.totals.dropped_steps:
        log.info("%s steps came later than max_lag allows and were dropped.", f"{dropped:,}")
