"""The one place where a vector environment is called. It takes and gives NumPy arrays here,
whatever its own are, and its masks are part of its observations."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from dist_pg.envs import masks
from dist_pg.envs.vec_env import VecEnvAsVector
from dist_pg.envs.wrapping import layers, set_on_owner
from dist_pg.errors import InputError
from dist_pg.spaces import MASK_KEY
from dist_pg.spaces.leaves import stack

# Gymnasium's name, the one that it had before, which ManiSkill keeps, and Stable-Baselines3's.
FINAL_KEYS = "final_obs", "final_observation", "terminal_observation"

Info = dict[Any, Any]


class Simulator:
    def __init__(self, env: VectorEnv, count: int, mask_source: masks.Source) -> None:
        self.env, self.count = env, count
        if env.num_envs != count:
            env.close()
            raise InputError(f"Asked for num_envs={count}, the function gave {env.num_envs}.")
        self._is_pool = is_env_pool(env)
        if self._is_pool and getattr(env.unwrapped, "config", {})["max_num_players"] > 1:
            env.close()
            raise InputError(
                "This EnvPool task is a game of several players. Give it as envpool:TaskId, and "
                "not from a function."
            )
        self.observation_space = env.single_observation_space
        self._mask_source = mask_source if mask_source in ("info", "method") else None
        if self._mask_source:
            self.observation_space = masks.beside(self.observation_space, env.single_action_space)
            self._masks = np.ones((count, *masks.space_for(env.single_action_space).shape), np.int8)
        self._device = None  # of its tensors, if it has any

    @property
    def declared_mode(self) -> AutoresetMode | None:
        said = self.env.metadata.get("autoreset_mode")
        said = said or getattr(self.env.unwrapped, "autoreset_mode", None)
        if said is None:
            return None
        spelt = str(getattr(said, "value", said)).lower().replace("_", "").replace("-", "")
        for mode in AutoresetMode:
            if mode.value.lower() == spelt:
                return mode
        raise InputError(f"autoreset_mode is {said!r}, and no gymnasium.vector.AutoresetMode.")

    def reset(self, *, seed: int | None = None, mask: np.ndarray | None = None) -> tuple[Any, Info]:
        if mask is not None:
            answer = self.env.reset(options={"reset_mask": self._to_own(mask)})
        else:
            answer = self.env.reset(seed=None if self._is_pool else seed)
        observation, info = self._to_arrays(answer[0]), self._info(answer[1])
        if self._mask_source:
            due = np.ones(self.count, bool) if mask is None else mask
            if self._is_pool and mask is not None:  # It has rows only for those that it has reset.
                self._masks = self._masks.copy()
                self._masks[mask] = masks.in_info(info).reshape(mask.sum(), -1) > 0
                return {"observation": observation, MASK_KEY: self._masks[mask]}, info
            observation = self._with_masks(observation, info, due, due)
        return observation, info

    def step(self, action: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        observation, reward, terminated, truncated, info = self.env.step(self._to_own(action))
        observation, info = self._to_arrays(observation), self._info(info)
        terminated = self._lane(terminated, "terminated", np.bool_)
        truncated = self._lane(truncated, "truncated", np.bool_)
        if self._mask_source:
            self._masks_before = self._masks
            everywhere = np.ones(self.count, bool)
            observation = self._with_masks(observation, info, everywhere, ~(terminated | truncated))
        return observation, self._lane(reward, "reward", np.float64), terminated, truncated, info

    def finals_in(self, info: Info, lanes: np.ndarray) -> Any:
        """The observations that ended these lanes' episodes, stacked; None if they are lost."""
        if (reported := reported_finals(info)) is None:
            return None
        if isinstance(reported, list) or getattr(reported, "dtype", None) == np.object_:
            each = [self._to_arrays(reported[lane]) for lane in lanes]
            finals = stack(self.env.single_observation_space, each)
        else:
            finals = _mapped(lambda part: part[lanes], reported)
        if not self._mask_source:
            return finals
        last_masks = self._masks_before.copy()
        if self._mask_source == "info":
            self._read_masks(info.get("final_info") or {}, last_masks, np.ones(self.count, bool))
        return {"observation": finals, MASK_KEY: last_masks[lanes]}

    def has_mask_method(self) -> bool:
        base: Any = self.env.unwrapped
        is_within = holds_single_envs(base) and all(base.call("has_wrapper_attr", masks.METHOD))
        return is_within or any(hasattr(layer, masks.METHOD) for layer in layers(self.env))

    def set_attribute(self, name: str, value: Any) -> None:
        base: Any = self.env.unwrapped
        if holds_single_envs(base) and all(base.call("has_wrapper_attr", name)):
            base.set_attr(name, [copy.deepcopy(value) for _ in range(self.count)])
        else:
            within = base.owners if isinstance(base, VecEnvAsVector) else ()
            set_on_owner(next((x for x in within if name in dir(x)), self.env), name, value)

    def _with_masks(
        self, observation: Any, info: Info, moved: np.ndarray, due: np.ndarray
    ) -> dict[str, Any]:
        """Lanes that have not `moved` keep their masks, and those that are `due` need one."""
        self._masks = self._masks.copy()
        offered = info if self._mask_source == "info" else {MASK_KEY: self._masks_by_method()}
        if (due & ~self._read_masks(offered, self._masks, moved)).any():
            raise masks.missing(self._mask_source)
        return {"observation": observation, MASK_KEY: self._masks}

    def _read_masks(self, info: Info, into: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Says which lanes had one."""
        key = next((key for key in masks.INFO_KEYS if info.get(key) is not None), None)
        if key is None:
            return np.zeros(self.count, bool)
        given, has_one = info[key], wanted & info.get(f"_{key}", True)
        is_stacked = isinstance(given, np.ndarray) and given.dtype != np.object_
        try:
            if is_stacked:
                into[has_one] = given.reshape(into.shape)[has_one] > 0
            else:
                for lane in np.flatnonzero(has_one):
                    into[lane] = masks.flat(given[lane]).reshape(into.shape[1:])
        except (ValueError, LookupError):
            raise InputError(
                f"The {MASK_KEY} needs a row for each of the {self.count} environments, with an "
                f"entry for each of the action's {into.shape[1]} values."
            ) from None
        return has_one

    def _masks_by_method(self) -> Any:
        for layer in layers(self.env):
            if hasattr(layer, masks.METHOD):
                return self._to_arrays(getattr(layer, masks.METHOD)())
        base: Any = self.env.unwrapped
        return base.call(masks.METHOD)

    def _info(self, info: Any) -> Info:
        if isinstance(info, list | tuple):
            return _stacked([self._to_arrays(each) for each in info])
        if info and isinstance(each := info.get("final_info"), list | np.ndarray):
            # Before its version 1, Gymnasium gave a dict or None for each environment.
            info = info | {"final_info": self._info([own or {} for own in each])}
        return (info if self._device is None else self._to_arrays(info)) or {}

    def _lane(self, values: Any, name: str, dtype: type) -> np.ndarray:
        lane: np.ndarray = np.array(self._to_arrays(values), dtype).reshape(-1)
        if len(lane) != self.count:
            raise InputError(f"{name} has {len(lane)} entries for {self.count} environments.")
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


def reported_finals(info: Info) -> Any:
    return next((info[key] for key in FINAL_KEYS if info.get(key) is not None), None)


def holds_single_envs(env: VectorEnv) -> bool:
    return isinstance(env, gymnasium.vector.SyncVectorEnv | gymnasium.vector.AsyncVectorEnv)


def is_env_pool(env: VectorEnv) -> bool:
    """Such a pool takes a seed only as it is built."""
    return any(base.__module__.startswith("envpool.") for base in type(env.unwrapped).__mro__)


def _stacked(infos: list[Info]) -> Info:
    """From one dict for each environment, as Gymnasium's vector environments stack them."""
    stacked: Info = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info.get(key) for info in infos]
        given = [value for value in values if value is not None]
        stacked[f"_{key}"] = np.array([value is not None for value in values])
        if key not in FINAL_KEYS and all(isinstance(value, dict) for value in given):
            stacked[key] = _stacked([value or {} for value in values])
        elif all(isinstance(value, int | float | np.number | np.bool_) for value in given):
            stacked[key] = np.array([value or 0 for value in values])
        else:
            stacked[key] = values
    return stacked


def _mapped(function: Any, nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: _mapped(function, part) for key, part in nested.items()}
    if isinstance(nested, tuple):
        return tuple(_mapped(function, part) for part in nested)
    return function(nested)
