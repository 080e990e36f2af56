"""A Gymnasium `VectorEnv`, in any of its three ways to reset, with arrays or torch tensors."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dist_pg.envs.infos import InfoSums
from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.protocol import Share, Step
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import attribute_names, set_on_owner
from dist_pg.errors import InputError
from dist_pg.spaces.leaves import stack, unstack

# Gymnasium's name, and the one that it had before, which ManiSkill keeps.
_FINAL_KEYS = "final_obs", "final_observation"


class VectorKind(Kind):
    name, wraps_the_simulator = "vector", True

    def is_instance(self, made: Any) -> bool:
        return isinstance(made, VectorEnv)

    def require_usable(self, recipe: Recipe) -> None:
        if not recipe.takes("num_envs"):
            raise InputError(
                "A function that returns a vector environment needs a parameter num_envs, "
                "because each worker builds its own share."
            )
        if "num_envs" in recipe.kwargs:
            raise InputError(
                "The run chooses num_envs. Set sampling.envs, and not env_kwargs.num_envs."
            )
        if recipe.action_mask == "info":
            raise InputError(
                "A vector environment's mask belongs in its observation: "
                "a Dict with a key action_mask."
            )

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneOfVector(recipe, index, **more)

    def traits(self, env: Any) -> Traits:
        names, base = attribute_names(env.vector), env.vector.unwrapped
        if holds_single_envs(base):
            with base.env_fns[0]() as within:
                names |= attribute_names(within)
        return Traits(names)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, VectorEnvs)


class VectorEnvs:
    def __init__(self, task: Task, share: Share) -> None:
        self._task, self._rows, self._seed = task, task.spaces.rows, share.seeds[0]
        self._count = len(share.seeds)
        self._simulator = Simulator(self._build(share), self._count)
        self.infos = InfoSums()
        self._will_reset: np.ndarray | None = None  # at the next step, in place of acting
        self._has_run_ahead = False

    def reset(self) -> np.ndarray:
        self._observation = self._rows.pack_batch(self._simulator.reset(seed=self._seed))
        return self._observation

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        if self._has_run_ahead and active is None:
            return self._start_over()
        self._has_run_ahead = active is not None
        if isinstance(action, list):
            action = stack(self._task.spaces.action, action)
        raw, reward, terminated, truncated, info = self._simulator.step(action)
        before, observation = self._observation, self._rows.pack_batch(raw)
        counted, ended = active, terminated | truncated
        if self._will_reset is not None:
            self._simulator.require_reset_step(reward[self._will_reset])
            counted = ~self._will_reset if active is None else active & ~self._will_reset
            self._will_reset = None
        self._add_infos(info, counted, ended)

        finals = {}
        if ended.any():
            finals = self._final_observations(np.flatnonzero(ended), info, before, observation)
            self._begin_episodes(ended, observation)
        if counted is not None:
            reward[~counted] = 0
            terminated, truncated = terminated & counted, truncated & counted
            finals = {lane: final for lane, final in finals.items() if counted[lane]}
        self._observation = observation
        return Step(observation, reward, terminated, truncated, finals, counted)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            self._simulator.set_attribute(name, value)

    def close(self) -> None:
        self._simulator.env.close()

    def _build(self, share: Share) -> VectorEnv:
        return self._task.build(share.first_index, num_envs=self._count)

    def _add_infos(
        self, info: dict[Any, Any], counted: np.ndarray | None, ended: np.ndarray
    ) -> None:
        """Where an episode ended in a step that also reset, `info` is already the next one's."""
        of_ended = info.get("final_info")
        rest = {key: info[key] for key in info if key not in (*_FINAL_KEYS, "final_info")}
        rest = {key: rest[key] for key in rest if not str(key).startswith("_final_")}
        self.infos.add_endings(
            of_ended if isinstance(of_ended, dict) else rest,
            ended if counted is None else ended & counted,
        )
        if isinstance(of_ended, dict):
            self.infos.add_stacked(of_ended, ended if counted is None else ended & counted)
            counted = ~ended if counted is None else counted & ~ended
        self.infos.add_stacked(rest, counted)

    def _final_observations(
        self, lanes: np.ndarray, info: dict[Any, Any], before: np.ndarray, after: np.ndarray
    ) -> dict[int, np.ndarray]:
        if self._simulator.mode != AutoresetMode.SAME_STEP:
            finals = after[lanes]
        elif (reported := self._simulator.finals_in(info, lanes)) is not None:
            finals = self._rows.pack_batch(reported)
        else:  # It is lost, and the value of the state before it is the nearest to be had.
            finals = before[lanes]
        return dict(zip(lanes.tolist(), finals, strict=True))

    def _begin_episodes(self, ended: np.ndarray, observation: np.ndarray) -> None:
        if self._simulator.mode == AutoresetMode.NEXT_STEP:
            self._will_reset = ended
        elif self._simulator.mode == AutoresetMode.DISABLED:
            observation[ended] = self._rows.pack_batch(self._simulator.reset(mask=ended))[ended]

    def _start_over(self) -> Step:
        """No lane can stand still, so those that waited for the rest are within episodes."""
        self._has_run_ahead, self._will_reset = False, None
        self._observation = self._rows.pack_batch(self._simulator.reset())
        nowhere = np.zeros(self._count, bool)
        return Step(self._observation, np.zeros(self._count), nowhere, nowhere, {}, nowhere)


class Simulator:
    """A vector environment that takes and gives NumPy arrays, whatever its own are."""

    def __init__(self, env: VectorEnv, count: int) -> None:
        self.env, self._count = env, count
        if env.num_envs != count:
            env.close()
            raise InputError(f"Asked for num_envs={count}, the function gave {env.num_envs}.")
        declared = env.metadata.get("autoreset_mode")
        self._is_mode_assumed = declared is None
        self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self._device = None  # of its tensors, if it has any

    def reset(self, *, seed: int | None = None, mask: np.ndarray | None = None) -> Any:
        if mask is not None:
            return self._to_arrays(self.env.reset(options={"reset_mask": self._to_own(mask)})[0])
        return self._to_arrays(self.env.reset(seed=seed)[0])

    def step(self, action: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[Any, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(self._to_own(action))
        if self._is_mode_assumed and any(key in info for key in _FINAL_KEYS):
            self.mode, self._is_mode_assumed = AutoresetMode.SAME_STEP, False
        return (
            self._to_arrays(observation),
            self._lane(reward, "reward", np.float64),
            self._lane(terminated, "terminated", np.bool_),
            self._lane(truncated, "truncated", np.bool_),
            info if self._device is None else self._to_arrays(info),
        )

    def require_reset_step(self, rewards: np.ndarray) -> None:
        if self._is_mode_assumed and rewards.any():
            raise InputError(
                "The vector environment does not say how it resets, and it paid a reward in the "
                'step after an end. Set metadata["autoreset_mode"], probably to '
                "gymnasium.vector.AutoresetMode.SAME_STEP."
            )

    def finals_in(self, info: dict[Any, Any], lanes: np.ndarray) -> Any:
        """The observations that ended these lanes' episodes, stacked; None if they are lost."""
        reported: Any = next((info[key] for key in _FINAL_KEYS if key in info), None)
        space = self.env.single_observation_space
        if isinstance(reported, list) or getattr(reported, "dtype", None) == np.object_:
            return stack(space, [self._to_arrays(reported[lane]) for lane in lanes])
        return None if reported is None else _mapped(lambda part: part[lanes], reported)

    def set_attribute(self, name: str, value: Any) -> None:
        base: Any = self.env.unwrapped
        if holds_single_envs(base) and all(base.call("has_wrapper_attr", name)):
            base.set_attr(name, [copy.deepcopy(value) for _ in range(self._count)])
        else:
            set_on_owner(self.env, name, value)

    def _lane(self, values: Any, name: str, dtype: type) -> np.ndarray:
        lane: np.ndarray = np.array(self._to_arrays(values), dtype).reshape(-1)
        if len(lane) != self._count:
            raise InputError(f"{name} has {len(lane)} entries for {self._count} environments.")
        return lane

    def _to_arrays(self, nested: Any) -> Any:
        torch = sys.modules.get("torch")  # A worker has it only if the simulator does.
        if torch is None or isinstance(nested, np.ndarray):
            return nested

        def to_array(part: Any) -> Any:
            if not isinstance(part, torch.Tensor):
                return part
            self._device = self._device or part.device
            return part.numpy(force=True)

        return _mapped(to_array, nested)

    def _to_own(self, nested: Any) -> Any:
        if self._device is None:
            return nested
        return _mapped(lambda part: sys.modules["torch"].tensor(part, device=self._device), nested)


class OneOfVector(gymnasium.Env):
    """A vector of one as an ordinary environment, for whatever plays single episodes."""

    def __init__(self, recipe: Recipe, index: int, **more: Any) -> None:
        self._simulator = Simulator(recipe.build(index, num_envs=1, **more), 1)
        self.vector = env = self._simulator.env
        self.metadata = env.metadata
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._last = self._only(self._simulator.reset(seed=seed))
        return self._last, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        simulator = self._simulator
        observation, reward, terminated, truncated, info = simulator.step(
            stack(self.action_space, [action])
        )
        if (terminated[0] or truncated[0]) and simulator.mode == AutoresetMode.SAME_STEP:
            observation = simulator.finals_in(info, np.array([0]))
        if observation is not None:
            self._last = self._only(observation)
        return self._last, float(reward[0]), bool(terminated[0]), bool(truncated[0]), {}

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self._simulator.set_attribute(name, value)
        return True

    def render(self) -> Any:
        frames: Any = self._simulator.env.render()
        return frames[0].numpy(force=True) if hasattr(frames[0], "numpy") else frames[0]

    def close(self) -> None:
        self._simulator.env.close()

    def _only(self, stacked: Any) -> Any:
        return copy.deepcopy(unstack(self.observation_space, stacked)[0])


def holds_single_envs(env: VectorEnv) -> bool:
    return isinstance(env, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv)


def _mapped(function: Any, nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: _mapped(function, part) for key, part in nested.items()}
    if isinstance(nested, tuple):
        return tuple(_mapped(function, part) for part in nested)
    return function(nested)
