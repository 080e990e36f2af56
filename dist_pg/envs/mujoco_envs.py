"""Any Gymnasium environment on MuJoCo: two faults that Gymnasium lets pass."""

import math
from collections import deque
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box

from dist_pg.envs import instability
from dist_pg.envs.answers import one_number
from dist_pg.envs.infos import PHYSICS, SUCCESS_KEYS
from dist_pg.errors import InputError


def guarded(env: gymnasium.Env) -> gymnasium.Env:
    is_on_mujoco = isinstance(vars(env.unwrapped).get("data"), mujoco.MjData)
    return EndWhenUnstable(env) if is_on_mujoco else env


def guard_within(vector: Any) -> None:
    base = getattr(vector, "unwrapped", None)
    if isinstance(base, gymnasium.vector.SyncVectorEnv):
        base.envs = [guarded(env) for env in base.envs]


def require_control_ranges(simulator: Any) -> None:
    """Gymnasium reads a missing range as one from 0 to 0."""
    model, space = vars(simulator).get("model"), getattr(simulator, "action_space", None)
    if isinstance(model, mujoco.MjModel) and isinstance(space, Box) and space.shape == (model.nu,):
        stuck = np.flatnonzero((space.low == space.high) & ~model.actuator_ctrlrange.any(1))
        if stuck.size:
            raise InputError(
                f"The model's controls {stuck.tolist()} have no ctrlrange, so Gymnasium allows "
                'them only the action 0. Give their actuators one, such as ctrlrange="-1 1".'
            )


class EndWhenUnstable(gymnasium.Wrapper):
    """Ends the episode as `BatchedEnvs` does, at the last observation that was sound."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._robot: Any = env.unwrapped
        self._earned: deque[float] = deque(maxlen=instability.RECENT_STEPS)
        self._steps, self._lowest = 0, math.inf
        self._latest: tuple[Any, dict[str, Any]] = None, {}

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """A dataset stores it, for programs that may not have dist_pg."""
        return self.env.spec

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        """None is meant for this wrapper, whatever its name."""
        return self.env.set_wrapper_attr(name, value, force=force)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._earned.clear()
        self._steps = 0
        # Not every environment resets its data, and some make theirs anew.
        self._robot.data.warning.number[:] = 0
        self._latest = self.env.reset(seed=seed, options=options)
        self._warnings, self._qvel = self._robot.data.warning.number, self._robot.data.qvel
        return self._latest

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = reward if isinstance(reward, float) else one_number(reward, "reward")
        if instability.diverged(self._warnings, self._qvel) is not None:
            return self._last_step(reward, info)
        self._earned.append(reward)
        self._steps, self._lowest = self._steps + 1, min(self._lowest, reward)
        self._latest = observation, info
        if terminated or truncated:
            info = {**(info or {}), PHYSICS: "stable"}
        return observation, reward, terminated, truncated, info

    def _last_step(self, offered: float, info: dict[str, Any] | None) -> Any:
        limit = self.spec and self.spec.max_episode_steps
        reward, terminated = instability.last_step(
            list(self._earned),
            offered,
            steps_left=limit - self._steps if limit else 1,
            lowest=self._lowest,
        )
        observation, sound_info = self._latest
        failure = {key: False for key in SUCCESS_KEYS if key in (info or {})}
        info = {**(sound_info or {}), **failure, PHYSICS: "unstable"}
        return observation, reward, terminated, not terminated, info
