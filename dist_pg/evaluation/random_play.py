"""What a policy earns that picks any allowed action with equal chance."""

import time
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import numpy as np

from dist_pg.envs import trials
from dist_pg.envs.playing import play_episode
from dist_pg.envs.task import Task
from dist_pg.process import child_process, interrupts
from dist_pg.process.caller_state import seed_global_generators

FEWEST_EPISODES, MOST_EPISODES = 3, 32
_SECONDS = 0.5  # after which the fewest will do


def returns(task: Task, *, seed: int, episode_limit: int, index: int) -> list[float]:
    """Of each episode, as an evaluation counts it."""
    generator, earned = np.random.default_rng([seed, 1]), list[float]()
    seed_global_generators(seed)

    def act(observation: Any) -> Any:
        child_process.note_progress()
        return trials.random_action(task, observation, generator)

    with ExitStack() as stack:
        env: Any = task.seeded(seed).make(index)
        stack.callback(interrupts.close_quietly, env.close)
        limit, deadline = task.time_limit or episode_limit, time.monotonic() + _SECONDS
        while len(earned) < (MOST_EPISODES if time.monotonic() < deadline else FEWEST_EPISODES):
            played = play_episode(env, act, seed=None if earned else seed, limit=limit)
            total = fmean(env.returns.values()) if task.has_many_agents else sum(played.rewards)
            earned.append(float(total))
    return earned
