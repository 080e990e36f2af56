"""Turning the time that a learner would wait for a slow simulator into more use of each step."""

import math
import os

import psutil

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.planning.fit import replay_bytes

# Beyond this share of busy time, a slow update would soon make the workers wait.
TARGET_BUSY_SHARE = 0.6
# Beyond these, the oldest steps of the replay say too little about today's policy.
MIN_ESS = 0.5
MAX_KL_TO_BEHAVIOR = 0.3
# With less than this many idle cores, the learner's extra work would slow the workers beside it.
MIN_IDLE_CORES = 0.3
# Workers that wait more are held back, so the learner's wait is spent on receiving, and not spare.
MAX_WORKERS_WAITING = 0.05


def next_factor(
    factor: float,
    *,
    most: float,
    busy_share: float,
    ess: float,
    kl: float,
    idle_cores: float,
    workers_waiting: float,
) -> float:
    """How many times the chosen epochs to use from now on."""
    change = min(TARGET_BUSY_SHARE / max(busy_share, 1e-3), 2)
    slows_the_run = idle_cores < MIN_IDLE_CORES / 2 or workers_waiting > 2 * MAX_WORKERS_WAITING
    if ess < MIN_ESS or kl > MAX_KL_TO_BEHAVIOR or slows_the_run:
        change = min(change, 0.75)
    elif idle_cores < MIN_IDLE_CORES or workers_waiting > MAX_WORKERS_WAITING:
        change = min(change, 1)
    return min(max(factor * change, 1), most)


def with_reuse(config: Config, factor: float) -> Config:
    """A longer window alone would hold the policy near older ones, so its bound widens too.

    What the user has given stays as it is.
    """
    settings, reach = config.learner, math.sqrt(factor)
    values = {
        "learner.window": round(settings.window * reach),
        "learner.behavior_bound": settings.behavior_bound**reach,
        "learner.passes": settings.passes * factor,
        "learner.critic_passes": settings.critic_passes * factor,
    }
    return config.choosing(values)


def most(config: Config, task: Task) -> float:
    """The largest factor. The replay grows with its square root, and must fit."""
    if "learner.passes" not in config.on_auto:
        return 1.0
    fitting = (config.learner.max_replay_bytes / replay_bytes(config, task)) ** 2
    return min(config.learner.max_reuse, fitting)


class IdleCores:
    """How many of this process's cores have been idle, on average, since the last look."""

    def __init__(self) -> None:
        self._last = self._idle_and_total_seconds()

    def measure(self) -> float:
        before, self._last = self._last, self._idle_and_total_seconds()
        idle, total = (now - then for now, then in zip(self._last, before, strict=True))
        return len(_usable_cores()) * idle / total if total else 0.0

    @staticmethod
    def _idle_and_total_seconds() -> tuple[float, float]:
        by_core = psutil.cpu_times(percpu=True)
        usable = [by_core[core] for core in _usable_cores()]
        return sum(times.idle for times in usable), sum(map(sum, usable))


def _usable_cores() -> set[int]:
    on_linux = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(0) if on_linux else set(range(os.cpu_count() or 1))
