"""An observation as one float32 vector: Boxes and MultiBinaries as they are, choices one-hot."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from dist_pg.errors import InputError
from dist_pg.spaces.leaves import Leaf
from dist_pg.spaces.limits import require_small_observation


class Observations:
    def __init__(self, leaves: Sequence[Leaf]) -> None:
        require_small_observation(leaves)
        self.leaves = list(leaves)
        self._choices = [None if is_dense(leaf) else leaf.choices for leaf in self.leaves]
        widths = [
            leaf.size if choices is None else int(choices[0].sum())
            for leaf, choices in zip(self.leaves, self._choices, strict=True)
        ]
        self.columns, self.features = side_by_side(widths), sum(widths)
        self._sizes = [leaf.size for leaf in self.leaves]
        self._shapes = [leaf.shape for leaf in self.leaves]

    def encode(self, observation: Any) -> np.ndarray:
        encoded = np.zeros(self.features, np.float32)
        for leaf, shape, columns, choices in zip(
            self.leaves, self._shapes, self.columns, self._choices, strict=True
        ):
            values = numbers_of(leaf, observation, np.float32 if choices is None else np.float64)
            if values.shape != shape:
                require_shape(leaf, values.shape)
            if choices is None:
                encoded[columns] = values.ravel()
            else:
                encoded[columns][_hot_columns(leaf, choices, values.ravel())] = 1
        return encoded

    def encode_batch(self, observations: Any) -> np.ndarray:
        """`[B, features]` from a list of observations, or from one whose leaves are stacked."""
        if isinstance(observations, list):
            rows = [self.encode(each) for each in observations]
            return np.array(rows, np.float32).reshape(len(rows), self.features)
        parts = [numbers_of(leaf, observations) for leaf in self.leaves]
        count = len(parts[0]) if parts[0].ndim else 0
        encoded = np.zeros((count, self.features), np.float32)
        for leaf, part, shape, size, columns, choices in zip(
            self.leaves, parts, self._shapes, self._sizes, self.columns, self._choices, strict=True
        ):
            if part.shape != (count, *shape):
                raise InputError(
                    f"{leaf.name} has shape {part.shape}, but a batch of them has the shape "
                    f"{shape} after a first axis that all parts share."
                )
            if choices is None:
                encoded[:, columns] = part.reshape(count, size)
            else:
                hot = _hot_columns(leaf, choices, part.reshape(count, size))
                np.put_along_axis(encoded[:, columns], hot, 1, axis=1)
        return encoded


def is_dense(leaf: Leaf) -> bool:
    return isinstance(leaf.space, Box | MultiBinary)


def side_by_side(widths: Iterable[int]) -> list[slice]:
    edges = itertools.accumulate(widths, initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def numbers_of(leaf: Leaf, observation: Any, dtype: type | None = None) -> np.ndarray:
    part = leaf.pick(observation)
    try:
        is_tensor = not isinstance(part, np.ndarray) and hasattr(part, "detach")
        values: np.ndarray = np.asarray(part.numpy(force=True) if is_tensor else part, dtype)
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{leaf.name} is a {type(part).__name__}, not numbers.") from None


def require_shape(leaf: Leaf, shape: tuple[int, ...]) -> None:
    """Axes of length 1 may come and go, since they cannot put an entry in the wrong place."""
    if [side for side in shape if side != 1] != [side for side in leaf.shape if side != 1]:
        raise InputError(f"{leaf.name} has shape {shape}, not {leaf.shape}.")


def _hot_columns(
    leaf: Leaf, choices: tuple[np.ndarray, np.ndarray], values: np.ndarray
) -> np.ndarray:
    counts, first = choices
    index = values - first
    is_valid = (index >= 0) & (index < counts) & (index % 1 == 0)
    if not is_valid.all():
        raise InputError(f"{leaf.name} is {values[~is_valid][0]:g}, which is not in {leaf.space}.")
    return counts.cumsum() - counts + index.astype(np.intp)
