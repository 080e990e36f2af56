"""Whole episodes as the environment gave them, with the log-probability of each action."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Space, Tuple

from dist_pg.config import Config
from dist_pg.envs.playing import play_episode
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, TrainingError
from dist_pg.experience.episode import Episode
from dist_pg.experience.snapshot import Weights
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.spaces import Spaces


def collect_episodes(
    weights: Weights, task: Task, config: Config, *, episodes: int, seed: int
) -> Iterator[Episode]:
    """Sampled actions. Where the task has no time limit, `sampling.episode_limit` is one."""
    if task.has_many_agents:
        raise InputError("A dataset holds one agent's episodes, and this run has many agents.")
    if not all(_has_text_keys(space) for space in (task.spaces.observation, task.spaces.action)):
        raise InputError("A Minari dataset takes only text as a Dict's keys.")
    spaces, policy = task.spaces, NumpyPolicy(task.spaces, config.policy)
    policy.adopt(weights)
    generator = np.random.default_rng([seed, 1])  # not the stream that `reset(seed)` starts
    limit = task.time_limit or config.sampling.episode_limit
    with task.seeded(seed).make() as env:
        for number in range(episodes):
            log = _ActionLog(policy, spaces, generator)
            played = play_episode(env, log.act, seed=None if number else seed, limit=limit)
            observations = [*log.observations, copy.deepcopy(played.final_observation)]
            encoded = [spaces.observations.encode(each) for each in observations]
            if not (np.isfinite(encoded).all() and np.isfinite(played.rewards).all()):
                raise TrainingError(f"Episode {number}: an observation or a reward is not finite.")
            action = np.concatenate(log.samples)
            yield Episode(
                observation=observations,
                action=action,
                log_prob=policy.log_prob(np.concatenate(log.outputs), action),
                reward=np.array(played.rewards, np.float64),
                terminated=played.terminated,
                reached_limit=played.was_cut and not task.time_limit,
            )


def _has_text_keys(space: Space) -> bool:
    if isinstance(space, Dict):
        return all(isinstance(key, str) and _has_text_keys(space[key]) for key in space)
    return not isinstance(space, Tuple) or all(map(_has_text_keys, space.spaces))


class _ActionLog:
    """Samples one episode's actions, and keeps what led to each."""

    def __init__(self, policy: NumpyPolicy, spaces: Spaces, generator: np.random.Generator) -> None:
        self._policy, self._spaces, self._generator = policy, spaces, generator
        self._memory = np.zeros((1, policy.memory_width), np.float32)
        self.observations: list[Any] = []
        self.outputs: list[np.ndarray] = []
        self.samples: list[np.ndarray] = []

    def act(self, observation: Any) -> Any:
        encoded = self._spaces.observations.encode(observation)[None]
        output, self._memory = self._policy.output(encoded, self._memory)
        self.observations.append(copy.deepcopy(observation))
        self.outputs.append(output)
        self.samples.append(self._policy.sample(output, self._generator))
        return self._spaces.actions.decode(self.samples[-1])[0]
