"""Plain words on what limits a run, each with the setting to change."""

import logging
from collections import Counter
from typing import Literal

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.progress.meter import Meter
from dist_pg.sampling.sampler import Assignment
from dist_pg.spaces.described import guesses_about

LOW_ESS = 0.1
LOW_STD_SHARE = 0.02
IDLE_SHARE = 0.6
WILD_STDS = 1e5  # Contact forces and the like stay below this.
_ROWS = 5

log = logging.getLogger(__name__)


def bottleneck(learner_waiting: float, workers_waiting: float) -> Literal["sampling", "learner"]:
    return "sampling" if learner_waiting > workers_waiting else "learner"


def at_the_start(assignment: Assignment, device: str) -> None:
    config, backend = assignment.config, assignment.backend
    where = f"with {config.workers} workers" if config.workers else "in this process"
    why = f" ({backend.why})" if backend.why else ""
    log.info("Learning on %s. Sampling %s, on %s%s.", device, where, backend.name, why)
    about_workers(config)
    for guess in guesses(config, assignment.task):
        log.info("%s", guess)
    for caution in assignment.task.cautions:
        log.warning("%s", caution)


def guesses(config: Config, task: Task) -> list[str]:
    said = [guess for spaces in task.learning.values() for guess in guesses_about(spaces)]
    if task.named_policies and not task.given_policies:
        said.append(
            f"The agents' spaces differ, so there are the policies {', '.join(task.policies)}. "
            "To choose others, set agents.policies."
        )
    if task.is_zero_sum and (league := config.agents.league):
        said.append(
            "The two players' returns sum to a constant, so the run plays against itself and a "
            f"league of {league}. To keep none, set agents.league: 0."
        )
    return list(dict.fromkeys(said))


def about_workers(config: Config) -> None:
    if config.fresh_steps > config.sampling.fresh_steps:
        log.warning(
            "This run can use %d workers. With %d, each update takes %s fresh steps and not %s, "
            "so the same steps give fewer updates.",
            config.useful_workers,
            config.worker_count,
            f"{config.fresh_steps:,}",
            f"{config.sampling.fresh_steps:,}",
        )
    elif config.worker_count > 1 and config.updates_per_round >= 1.5:
        log.warning(
            "Fragments are at their floor, so one round of %d workers makes %.1f updates, and that "
            "lag costs return. Raise sampling.fresh_steps to %d.",
            config.worker_count,
            config.updates_per_round,
            config.parallel_envs * config.fragment,
        )
    if config.lag < config.lag_bound < config.transit_lag - 2:
        log.warning(
            "With %d workers, max_lag %d will drop many batches. Raise it, or set it to auto.",
            config.worker_count,
            config.lag_bound,
        )


class Alarms:
    """Each is raised once: for an outlier at once, and else when its sign has lasted some rows."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._streaks: Counter[str] = Counter()
        self._raised: set[str] = set()

    def look_at(self, row: dict[str, float]) -> None:
        config = self._config
        trainable = config.policy.std != "fixed"
        signs = {
            "The importance weights have collapsed: most of the replay counts for nothing. "
            "Lower prefix_decay, lr or learner.window.": row["weights/ess"] < LOW_ESS,
            "The policy's std has collapsed, so it hardly explores. Raise learner.exploration, "
            "or set policy.std: fixed.": trainable
            and row.get("policy/std", 1e9) < LOW_STD_SHARE * config.policy.initial_std,
            "The workers are idle most of the time, waiting for the learner. Lower workers or "
            "learner.passes.": config.worker_count > 1 and row["waiting/workers"] > IDLE_SHARE,
        }
        for message, holds in signs.items():
            self._streaks[message] = self._streaks[message] + 1 if holds else 0
            if self._streaks[message] >= _ROWS:
                self._raise(message)
        if row.get("outliers/observation_stds", 0) > WILD_STDS:
            self._raise(
                "An observation was far out of its usual range. It was clipped for the policy, "
                "and left out of the normalizer; see outliers/observation_stds."
            )
        if row.get("outliers/critic_restarts"):
            self._raise(
                "Rewards are now far smaller than some were before, as after an outlier, so the "
                "critic has started anew at their size; see outliers/critic_restarts."
            )

    def _raise(self, message: str) -> None:
        if message not in self._raised:
            self._raised.add(message)
            log.warning(message)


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
