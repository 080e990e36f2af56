"""Any Gymnasium environment: one object for each lane, stepped in turn."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs import answers
from dist_pg.envs.infos import InfoSums
from dist_pg.envs.protocol import Share, Step
from dist_pg.envs.side_by_side import built_beside
from dist_pg.envs.task import Task


class GymnasiumEnvs:
    def __init__(self, task: Task, share: Share) -> None:
        """They share one thread whatever the share's, since they may not be thread-safe."""
        self._task, self._pack, self._seeds = task, task.spaces.rows.pack, share.seeds
        self._attributes: dict[str, Any] = {}
        self._steps_left: dict[int, int] = {}  # of the episodes that are to be cut
        self.infos = InfoSums()
        self._envs = built_beside([], task, share)
        self._observation = task.spaces.rows.zeros(len(share.seeds))

    def reset(self) -> np.ndarray:
        for index, (env, seed) in enumerate(zip(self._envs, self._seeds, strict=True)):
            self._observation[index] = self._pack(answers.reset(env, seed)[0])
        return self._observation.copy()

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        count = len(self._envs)
        reward, finals = np.zeros(count), {}
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        for index in range(count) if active is None else np.flatnonzero(active).tolist():
            env = self._envs[index]
            observation, earned, has_ended, timed_out, info = answers.step(env, action[index])
            if info:
                self.infos.add(info)
                if has_ended or timed_out:
                    self.infos.add_ending(info)
            reward[index] = earned
            if index in self._steps_left:
                self._steps_left[index] -= 1
                timed_out = timed_out or not self._steps_left[index]
            if has_ended or timed_out:
                self._steps_left.pop(index, None)
                terminated[index], truncated[index] = has_ended, timed_out
                finals[index] = self._pack(observation)
                observation, _ = answers.reset(env)
            self._observation[index] = self._pack(observation)
        return Step(self._observation.copy(), reward, terminated, truncated, finals, active)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self._attributes |= attributes
        for env in self._envs:
            _set_attributes(env, attributes)

    def resize(self, kept: int, added: Share) -> np.ndarray:
        while len(self._envs) > kept:
            self._envs.pop().close()
            self._steps_left.pop(len(self._envs), None)
        first = self._task.spaces.rows.zeros(len(added.seeds))
        self._envs += built_beside(self._envs, self._task, added)
        for row, (env, seed) in enumerate(zip(self._envs[kept:], added.seeds, strict=True)):
            _set_attributes(env, self._attributes)
            first[row] = self._pack(answers.reset(env, seed)[0])
        self._observation = np.concatenate([self._observation[:kept], first])
        return first

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        self._steps_left |= zip(lanes.tolist(), steps.tolist(), strict=True)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _set_attributes(env: gymnasium.Env, attributes: Mapping[str, Any]) -> None:
    for name, value in copy.deepcopy(attributes).items():
        env.set_wrapper_attr(name, value)
