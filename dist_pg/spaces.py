"""An environment's spaces as the networks see them: flat float32 vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space, flatdim

from dist_pg.errors import InputError

# Environments write "no bound" as a huge number as often as they write infinity.
_WIDEST_REAL_RANGE = 1e6


@dataclass(frozen=True)
class Spaces:
    observation: Space
    action: Space

    def __post_init__(self) -> None:
        for role, space in (("observation", self.observation), ("action", self.action)):
            if not isinstance(space, Box | Discrete):
                raise InputError(
                    f"The {role} space is a {type(space).__name__}; "
                    "dist_pg takes Box and Discrete spaces."
                )

    @cached_property
    def features(self) -> int:
        return flatdim(self.observation)

    @cached_property
    def action_size(self) -> int:
        """The width of a stored action: a Box's entries, or one for a Discrete's index."""
        return 1 if isinstance(self.action, Discrete) else flatdim(self.action)

    def encode(self, observation: Any) -> np.ndarray:
        """One observation as a new `[features]` array; a Discrete one is one-hot."""
        space = self.observation
        if isinstance(space, Discrete):
            index = np.asarray(observation).item() - int(space.start)
            if not 0 <= index < self.features or index != int(index):
                raise InputError(f"The observation {observation} is not in {space}.")
            one_hot = np.zeros(self.features, np.float32)
            one_hot[int(index)] = 1
            return one_hot
        encoded = np.array(observation, np.float32)
        if encoded.size != self.features:
            raise InputError(f"Got an observation of shape {encoded.shape}, not {space.shape}.")
        return encoded.reshape(-1)

    def decode(self, action: np.ndarray) -> np.ndarray:
        """The policy's `[B, action_size]` samples as B members of the action space.

        A bounded Box's range is laid over [-1, 1], so that one initial std suits any units.
        """
        space, scaled = self.action, self.to_env_units(action)
        if isinstance(space, Box):
            scaled = scaled if space.dtype.kind == "f" else scaled.round()
            scaled = np.minimum(np.maximum(scaled, space.low), space.high)
        return scaled.astype(space.dtype)

    def to_env_units(self, action: np.ndarray) -> np.ndarray:
        """`decode` without its clipping and rounding."""
        center, half_width = self._scaling
        return action.reshape(-1, *center.shape) * half_width + center

    def from_env_units(self, action: np.ndarray) -> np.ndarray:
        center, half_width = self._scaling
        samples = (np.reshape(action, (-1, *center.shape)) - center) / half_width
        if isinstance(self.action, Discrete) and not np.isin(samples, range(self.action.n)).all():
            raise InputError(f"An action is not in {self.action}.")
        return samples.reshape(len(action), self.action_size).astype(np.float32)

    @property
    def log_action_scale(self) -> float:
        """How much lower an action's log-density is in the environment's units."""
        return float(np.log(self._scaling[1]).sum())

    @cached_property
    def _scaling(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self.action, Discrete):
            return np.array(float(self.action.start)), np.array(1.0)
        assert isinstance(self.action, Box)
        low, high = self.action.low.astype(np.float64), self.action.high.astype(np.float64)
        bounded = (low < high) & (high / 2 - low / 2 <= _WIDEST_REAL_RANGE / 2)
        start = np.clip(0, low, high)
        low, high = np.where(bounded, low, start - 1), np.where(bounded, high, start + 1)
        return (high + low) / 2, (high - low) / 2

    def require_same(self, other: "Spaces", *, ours: str, theirs: str) -> None:
        for role in ("observation", "action"):
            expected, found = getattr(self, role), getattr(other, role)
            if expected != found:
                raise InputError(
                    f"The {role} space of {theirs} is {_brief(found)}, "
                    f"but that of {ours} is {_brief(expected)}."
                )

    def to_json(self) -> dict[str, Any]:
        return {"observation": _to_json(self.observation), "action": _to_json(self.action)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        return cls(_from_json(data["observation"]), _from_json(data["action"]))


def _brief(space: Space) -> str:
    return " ".join(str(space).split())[:120]


def _to_json(space: Space) -> dict[str, Any]:
    dtype = np.dtype(space.dtype).name
    if isinstance(space, Discrete):
        return {"type": "Discrete", "dtype": dtype, "n": int(space.n), "start": int(space.start)}
    assert isinstance(space, Box)
    bounds = {"low": _shortest(space.low), "high": _shortest(space.high)}
    return {"type": "Box", "dtype": dtype, "shape": list(space.shape), **bounds}


def _shortest(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if (bound == bound.flat[0]).all() else bound.tolist()


def _from_json(data: dict[str, Any]) -> Space:
    dtype = np.dtype(data["dtype"]).type
    if data["type"] == "Discrete":
        return Discrete(data["n"], start=data["start"], dtype=dtype)
    low, high = (np.full(data["shape"], data[bound], dtype) for bound in ("low", "high"))
    return Box(low, high, dtype=dtype)
