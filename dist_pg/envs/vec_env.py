"""A simulator with RSL-RL's `VecEnv` interface, as a Gymnasium vector environment.

That interface promises little: `num_envs`, `num_actions`, `get_observations` and `step`, which
resets in the step that ends an episode. All else is optional here.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from dist_pg.errors import InputError


class VecEnvAsVector(VectorEnv):
    def __init__(self, simulator: Any) -> None:
        self.simulator, self.num_envs = simulator, int(simulator.num_envs)
        base = getattr(simulator, "unwrapped", simulator)
        self.owners = simulator, base  # of the attributes that `run.set_env` may set
        self.metadata = {**getattr(base, "metadata", {}), "autoreset_mode": AutoresetMode.SAME_STEP}
        self._observation, self._is_at_start = self._observed(), True
        self.single_observation_space = _space_of(self._observation, self.num_envs)
        self.single_action_space = Box(-np.inf, np.inf, (int(simulator.num_actions),))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    @property
    def time_limit(self) -> int | None:
        """None too if each environment has its own."""
        declared = getattr(self.simulator, "max_episode_length", None)
        limits = np.unique(_to_numpy(0 if declared is None else declared))
        return int(np.ceil(limits[0])) if len(limits) == 1 and 0 < limits[0] < 2**31 else None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        import torch

        simulator = self.simulator
        if seed is not None:
            torch.manual_seed(seed)
        if callable(getattr(simulator, "reset", None)):
            simulator.reset()
        elif self._is_at_start:
            return self._observation, {}
        elif self.limit_episodes(np.arange(self.num_envs), np.zeros(self.num_envs, np.int64)):
            return self.step(np.zeros((self.num_envs, simulator.num_actions)))[0], {}
        self._observation, self._is_at_start = self._observed(), True
        return self._observation, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        import torch

        device = getattr(self.simulator, "device", None)
        with torch.no_grad():
            answer = self.simulator.step(torch.tensor(actions, dtype=torch.float32, device=device))
        if len(answer) != 4:
            raise InputError(
                "A VecEnv's step should return (observations, rewards, dones, extras), and it "
                f"returned {len(answer)} values."
            )
        observation, reward, done, extras = answer
        done = _to_numpy(done).reshape(-1) != 0
        is_time_out = extras.get("time_outs") is not None and _to_numpy(extras["time_outs"]) != 0
        truncated = done & np.reshape(is_time_out, -1)
        info = _nested_by_slashes(extras.get("episode") or extras.get("log") or {})
        if done.any() and extras.get("final_obs") is not None:
            info["final_obs"] = _groups(extras["final_obs"])
        self._observation, self._is_at_start = _groups(observation), bool(done.all())
        return self._observation, _to_numpy(reward), done & ~truncated, truncated, info

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> bool:
        """By putting their clocks forward. Says whether the simulator has any."""
        clocks = getattr(self.simulator, "episode_length_buf", None)
        if clocks is None or not self.time_limit:
            return False
        clocks = clocks.clone()
        clocks[lanes.tolist()] = clocks.new_tensor(np.maximum(self.time_limit - steps, 0))
        self.simulator.episode_length_buf = clocks
        return True

    def render(self) -> Any:
        return (self.owners[-1].render(),)

    def close_extras(self, **kwargs: Any) -> None:
        getattr(self.simulator, "close", lambda: None)()

    def _observed(self) -> dict[str, Any]:
        return _groups(self.simulator.get_observations())


def _groups(observation: Any) -> dict[str, Any]:
    """Copies, since such simulators write into the same tensors at each step."""
    if not hasattr(observation, "items"):
        raise InputError(
            "A VecEnv's observations should be a TensorDict or a dict of groups, as since "
            f"RSL-RL 3, and this one gave a {type(observation).__name__}."
        )
    return {
        str(name): _groups(part) if hasattr(part, "items") else _to_numpy(part)
        for name, part in observation.items()
    }


def _to_numpy(values: Any) -> np.ndarray:
    return np.array(values.numpy(force=True) if hasattr(values, "numpy") else values)


def _space_of(part: Any, count: int) -> Space:
    if isinstance(part, dict):
        return Dict({name: _space_of(each, count) for name, each in part.items()})
    if part.shape[:1] != (count,):
        raise InputError(
            f"A group of the observation has the shape {part.shape}, and needs a first axis for "
            f"the {count} environments."
        )
    if part.dtype == np.uint8:
        return Box(0, 255, part.shape[1:], np.uint8)
    return Box(-np.inf, np.inf, part.shape[1:])


def _nested_by_slashes(logged: Mapping[str, Any]) -> dict[str, Any]:
    """Each value is a mean over some of the environments, or becomes one."""
    nested: dict[str, Any] = {}
    for name, values in logged.items():
        numbers = _to_numpy(values)
        if numbers.size and numbers.dtype.kind in "biuf":
            *path, last = str(name).strip("/").split("/")
            is_free = not any(str(x).startswith(f"{name}/") for x in logged)
            holder = nested
            for key in path:
                holder = holder.setdefault(key, {})
            holder[last if is_free else f"{last} itself"] = float(numbers.mean())
    return nested
