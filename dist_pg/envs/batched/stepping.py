"""Stepping a `MujocoTask`: one call moves the physics of every environment."""

import ctypes
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from dist_pg.envs.batched.built_in_task import Outcome
from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.infos import InfoSums
from dist_pg.envs.protocol import Share, Step

_NEVER = 2**62


class BatchedEnvs(ABC):
    def __init__(self, share: Share, *, frame_skip: int, time_limit: int | None) -> None:
        self._frame_skip, self._time_limit = frame_skip, time_limit or _NEVER
        self._generators = [np.random.default_rng(seed) for seed in share.seeds]
        self.infos = InfoSums()

    def reset(self) -> np.ndarray:
        stop_profiler()
        self.restart(self._all)
        return self.observe()

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        reward, terminated, truncated = self.advance(action, active)
        observation, finals = self.observe(), {}
        ended = (terminated | truncated).nonzero()[0]
        if ended.size:
            finals = dict(zip(ended.tolist(), observation[ended], strict=True))
            self.restart(ended)
            observation = self.observe()
        return Step(observation, reward, terminated, truncated, finals, active)

    def advance(
        self, action: Any, active: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The reward, `terminated` and `truncated` of a step, with no reset after it."""
        moving = None if active is None else np.flatnonzero(active)
        self.task.control(action)
        self._step_physics(moving)
        self._age += 1 if active is None else active
        reward, terminated, metrics = self._outcome(action)
        if metrics:
            self.infos.add_stacked(metrics, active)
        if terminated is None:
            terminated = np.zeros(len(reward), bool)
        if active is not None:
            reward[~active] = 0
            terminated &= active
        truncated = self._age >= self._time_limit
        if metrics:
            self.infos.add_endings(metrics, terminated | truncated)
        return reward, terminated, truncated

    def restart(self, ids: np.ndarray) -> None:
        self._reset_physics(ids)
        self._age[ids] = 0

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        self._age[lanes] = self._time_limit - steps

    def close(self) -> None:  # noqa: B027
        """The simulations hold nothing but memory."""

    @abstractmethod
    def observe(self) -> np.ndarray: ...

    @abstractmethod
    def _outcome(self, action: Any) -> Outcome: ...

    @abstractmethod
    def _reset_physics(self, ids: np.ndarray) -> None: ...

    def _step_physics(self, moving: np.ndarray | None) -> None:
        self._physics.step(moving, nstep=self._frame_skip)

    def _adopt(self, task: MujocoTask) -> None:
        self.task, self._physics, count = task, task.physics, task.physics.nsim
        self._all, self._age = np.arange(count), np.zeros(count, np.int64)


def stop_profiler() -> None:
    """MuJoCo's Python package times every stage of a step, which takes a fifth of the step.

    The C library skips that while `mjcb_time` is null, but `mujoco.set_mjcb_time(None)` would
    put the package's clock back, so the pointer is cleared directly. That is no public
    interface; where the pointer is not found, steps are only slower.
    """
    for library in Path(mujoco.__file__).parent.glob("*mujoco.*"):
        with suppress(OSError, ValueError):
            ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time").value = None
