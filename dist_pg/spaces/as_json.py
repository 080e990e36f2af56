"""Spaces as JSON, for checkpoints."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from dist_pg.errors import InputError
from dist_pg.spaces.limits import MAX_FEATURES


def to_json(space: Space) -> dict[str, Any]:
    if isinstance(space, Dict):
        return {"type": "Dict", "items": [[_plain(key), to_json(space[key])] for key in space]}
    if isinstance(space, Tuple):
        return {"type": "Tuple", "items": [to_json(part) for part in space.spaces]}
    if isinstance(space, MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    dtype = np.dtype(space.dtype).name
    if isinstance(space, Discrete):
        return {"type": "Discrete", "dtype": dtype, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        counts, start = space.nvec.tolist(), space.start.tolist()
        return {"type": "MultiDiscrete", "dtype": dtype, "n": counts, "start": start}
    assert isinstance(space, Box)
    bounds = {"low": _shortest(space.low), "high": _shortest(space.high)}
    return {"type": "Box", "dtype": dtype, "shape": list(space.shape), **bounds}


def from_json(data: dict[str, Any]) -> Space:
    if (entries := _box_entries(data)) > MAX_FEATURES:
        raise InputError(
            f"A stored space has {entries:,} entries, and the limit is {MAX_FEATURES:,}."
        )
    return _built(data)


def _box_entries(data: dict[str, Any]) -> int:
    """A Box's bounds take memory in proportion to a shape that takes a few bytes to state."""
    if data["type"] == "Dict":
        return sum(_box_entries(part) for _, part in data["items"])
    if data["type"] == "Tuple":
        return sum(map(_box_entries, data["items"]))
    return abs(math.prod(data.get("shape", [0])))


def _built(data: dict[str, Any]) -> Space:
    dtype = np.dtype(data.get("dtype")).type
    match data["type"]:
        case "Dict":
            return Dict([(_hashable(key), _built(part)) for key, part in data["items"]])
        case "Tuple":
            return Tuple([_built(part) for part in data["items"]])
        case "MultiBinary":
            return MultiBinary(data["n"])
        case "Discrete":
            # Early in its 1.2 series Gymnasium takes no dtype here, and has only this one.
            unusual: dict[str, Any] = {} if dtype == np.int64 else {"dtype": dtype}
            return Discrete(data["n"], start=data["start"], **unusual)
        case "MultiDiscrete":
            return MultiDiscrete(data["n"], start=data["start"], dtype=dtype)
        case _:
            low, high = (np.full(data["shape"], data[bound], dtype) for bound in ("low", "high"))
            return Box(low, high, dtype=dtype)


def _plain(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_plain(part) for part in key]
    return key.item() if isinstance(key, np.generic) else key


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _shortest(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
