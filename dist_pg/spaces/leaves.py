"""Nested spaces as a flat list of leaves, in an order that does not depend on a Dict's."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from dist_pg.errors import InputError

_MIN_IMAGE_SIDE = 16


@dataclass(frozen=True)
class Leaf:
    role: str  # "observation" or "action"
    path: tuple[Any, ...]
    space: Space
    may_be_image: bool = True

    @property
    def name(self) -> str:
        return ".".join(map(str, (self.role, *self.path)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.space.shape or ()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def choices(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of a leaf that is no Box: how many values it has, and the first."""
        space = self.space
        if isinstance(space, MultiBinary):
            return np.full(self.size, 2), np.zeros(self.size, np.int64)
        assert isinstance(space, Discrete | MultiDiscrete)
        counts = space.n if isinstance(space, Discrete) else space.nvec
        return np.ravel(counts).astype(np.int64), np.ravel(space.start).astype(np.int64)

    @property
    def image_axis(self) -> int | None:
        """For an image, the axis of its height. The next is its width, and the rest channels."""
        space, shape = self.space, self.shape
        if not self.may_be_image or not isinstance(space, Box) or len(shape) < 2:
            return None
        axis = max(range(len(shape) - 1), key=lambda at: min(shape[at : at + 2]))
        is_table = len(shape) == 2 and space.dtype != np.uint8
        return None if is_table or min(shape[axis : axis + 2]) < _MIN_IMAGE_SIDE else axis

    @property
    def by_channel(self) -> tuple[int, int, int]:
        """An image's shape as `[channels, pixels, channels]`, since they may be first or last."""
        axis, shape = self.image_axis, self.shape
        assert axis is not None
        return math.prod(shape[:axis]), shape[axis] * shape[axis + 1], math.prod(shape[axis + 2 :])

    def pick(self, value: Any) -> Any:
        try:
            for key in self.path:
                value = value[key]
        except (LookupError, TypeError):
            raise InputError(f"The {self.role} lacks its part {self.name}.") from None
        return value


def leaves_of(space: Space, role: str, path: tuple[Any, ...] = ()) -> list[Leaf]:
    if isinstance(space, Dict) and (odd := [key for key in space if not _is_storable(key)]):
        raise InputError(
            f"The {role} has the key {odd[0]!r}, which a checkpoint cannot hold. "
            "Use text, whole numbers, or tuples of those."
        )
    if isinstance(space, Dict | Tuple):
        parts = (leaves_of(space[key], role, (*path, key)) for key in keys_of(space))
        return [leaf for part in parts for leaf in part]
    leaf = Leaf(role, path, space)
    if not isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete):
        raise InputError(
            f"The space of {leaf.name} is a {type(space).__name__}. dist_pg takes Box, Discrete, "
            "MultiDiscrete, MultiBinary, Dict and Tuple; drop or convert it with `wrappers`."
        )
    return [leaf]


def _is_storable(key: Any) -> bool:
    """Keys are sorted by their text, so it must be the same once they have been read back."""
    if isinstance(key, tuple):
        return all(_is_storable(part) and not isinstance(part, np.generic) for part in key)
    return isinstance(key, str | int | float | np.integer | None)


def keys_of(space: Dict | Tuple) -> list[Any]:
    return sorted(space.spaces, key=str) if isinstance(space, Dict) else list(range(len(space)))


def assemble(space: Space, parts: Iterator[Any]) -> Any:
    """The nested value whose leaves are `parts`."""
    if isinstance(space, Dict):
        found = {key: assemble(space[key], parts) for key in keys_of(space)}
        return {key: found[key] for key in space.spaces}
    if isinstance(space, Tuple):
        return tuple([assemble(part, parts) for part in space.spaces])
    return next(parts)


def stack(space: Space, values: Sequence[Any]) -> Any:
    """Many values as one of the same nesting, with a new first axis in each leaf."""
    columns = (
        np.array([leaf.pick(value) for value in values], leaf.space.dtype).reshape(-1, *leaf.shape)
        for leaf in leaves_of(space, "value")
    )
    return assemble(space, columns)


def unstack(space: Space, stacked: Any) -> list[Any]:
    leaves = leaves_of(space, "value")
    # A Box of no dimensions holds arrays, and a Discrete holds scalars.
    columns = [
        [np.asarray(row) if isinstance(leaf.space, Box) else row for row in leaf.pick(stacked)]
        for leaf in leaves
    ]
    return [assemble(space, iter(row)) for row in zip(*columns, strict=True)]
