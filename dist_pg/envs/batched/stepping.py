"""Stepping a `MujocoTask`: one call moves the physics of every environment."""

import ctypes
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from dist_pg.envs import instability
from dist_pg.envs.batched.built_in_task import Outcome
from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.infos import SUCCESS_KEYS, UNSTABLE, InfoSums
from dist_pg.envs.protocol import Share, Step

_NEVER = 2**62


class Advanced(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    metrics: dict[str, np.ndarray]
    unstable: np.ndarray | None  # a mask, if any simulation's physics has diverged


class BatchedEnvs(ABC):
    def __init__(self, share: Share, *, frame_skip: int, time_limit: int | None) -> None:
        self._frame_skip, self._time_limit = frame_skip, time_limit or _NEVER
        self._generators = [np.random.default_rng(seed) for seed in share.seeds]
        self.infos = InfoSums()

    def reset(self) -> np.ndarray:
        stop_profiler()
        self.restart(self._all)
        self._observation = self.observe()
        return self._observation

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        reward, terminated, truncated, metrics, unstable = self.advance(action, active)
        has_ended, finals = terminated | truncated, {}
        if metrics:
            self.infos.add_stacked(
                metrics, active if unstable is None else _moved(~unstable, active)
            )
        if (ended := has_ended.nonzero()[0]).size:
            last, failures = self._observe_endings(), 0
            if unstable is not None:
                last[unstable], failures = self._observation[unstable], int(unstable.sum())
            finals = dict(zip(ended.tolist(), last[ended], strict=True))
            self.infos.add_endings(metrics, has_ended)
            self.infos.add_total(UNSTABLE, failures, len(ended))
        if (starting := self._to_restart(ended, active)).size:
            self.restart(starting)
        self._observation = self.observe()
        return Step(self._observation, reward, terminated, truncated, finals, active)

    def advance(self, action: Any, active: np.ndarray | None) -> Advanced:
        """A step, with no observation and no reset after it."""
        moving = None if active is None else np.flatnonzero(active)
        self._control(action, active)
        self._step_physics(moving)
        self._steps += 1 if active is None else active
        reward, terminated, metrics, is_cut = self._outcome(action)
        if terminated is None:
            terminated = np.zeros(len(reward), bool)
        truncated = self._steps >= self._last_step
        if is_cut is not None:
            truncated |= is_cut
        step = Advanced(reward, terminated, truncated, dict(metrics or {}), self._unstable())
        if step.unstable is None:
            self._earnings.add(reward, active)
        else:
            self._earnings.add(reward, _moved(~step.unstable, active))
            self._end(step, step.unstable)
        if active is not None:
            reward[~active] = 0
            terminated &= active
            truncated &= active
        return step

    def restart(self, ids: np.ndarray) -> None:
        self._reset_physics(ids)
        self._steps[ids], self._last_step[ids] = 0, self._time_limit

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        self._last_step[lanes] = self._steps[lanes] + steps

    def close(self) -> None:  # noqa: B027
        """The simulations hold nothing but memory."""

    @abstractmethod
    def observe(self) -> np.ndarray: ...

    @abstractmethod
    def _outcome(self, action: Any) -> Outcome: ...

    @abstractmethod
    def _reset_physics(self, ids: np.ndarray) -> None: ...

    @abstractmethod
    def _unstable(self) -> np.ndarray | None:
        """A mask of the simulations whose physics has diverged, or None if there is none."""

    def _control(self, action: Any, active: np.ndarray | None) -> None:
        self.task.control(action)

    def _observe_endings(self) -> np.ndarray:
        return self.observe()

    def _to_restart(self, ended: np.ndarray, active: np.ndarray | None) -> np.ndarray:
        return ended

    def _end(self, step: Advanced, unstable: np.ndarray) -> None:
        for lane in np.flatnonzero(unstable).tolist():
            before = int(self._steps[lane]) - 1
            step.reward[lane], step.terminated[lane] = instability.last_step(
                self._earnings.before_latest(lane, before),
                step.reward[lane],
                steps_left=1 if self._time_limit == _NEVER else self._time_limit - before,
                lowest=self._earnings.lowest[lane],
            )
            step.truncated[lane] = not step.terminated[lane]
        for key in step.metrics.keys() & SUCCESS_KEYS:
            step.metrics[key] = np.where(unstable, False, step.metrics[key])

    def _step_physics(self, moving: np.ndarray | None) -> None:
        self._physics.step(moving, nstep=self._frame_skip)

    def _adopt(self, task: MujocoTask) -> None:
        self.task, self._physics, count = task, task.physics, task.physics.nsim
        self._all, self._earnings = np.arange(count), Earnings(count)
        self._steps = np.zeros(count, np.int64)  # of each episode so far
        self._last_step = np.full(count, self._time_limit)


class Earnings:
    """What `instability.last_step` needs to know of each simulation's rewards."""

    def __init__(self, count: int) -> None:
        self.recent: deque[np.ndarray] = deque(maxlen=instability.RECENT_STEPS + 1)
        self.lowest = np.full(count, np.inf)

    def add(self, reward: np.ndarray, counted: np.ndarray | None) -> None:
        self.recent.append(reward.copy())
        lowest = np.fmin(self.lowest, reward)
        self.lowest = lowest if counted is None else np.where(counted, lowest, self.lowest)

    def before_latest(self, lane: int, steps: int) -> list[float]:
        return [rewards[lane] for rewards in list(self.recent)[-steps - 1 : -1]]


def _moved(mask: np.ndarray, active: np.ndarray | None) -> np.ndarray:
    return mask if active is None else mask & active


def stop_profiler() -> None:
    """MuJoCo's Python package times every stage of a step, which takes a fifth of the step.

    The C library skips that while `mjcb_time` is null, but `mujoco.set_mjcb_time(None)` would
    put the package's clock back, so the pointer is cleared directly. That is no public
    interface; where the pointer is not found, steps are only slower.
    """
    for library in Path(mujoco.__file__).parent.glob("*mujoco.*"):
        with suppress(OSError, ValueError):
            ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "mjcb_time").value = None
