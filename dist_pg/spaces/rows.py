"""An observation as batches and the replay hold it: one row, in which pixels stay bytes.

With no uint8 image, a row is the float32 vector of `Observations`. With one, it is uint8: first the
bytes of the other features, as float32, and then the pixels.
"""

from typing import Any

import numpy as np

from dist_pg.errors import InputError
from dist_pg.spaces.leaves import Leaf
from dist_pg.spaces.observations import Observations, numbers_of, require_shape, side_by_side

_FLOAT_BYTES = 4


class Rows:
    def __init__(self, observations: Observations) -> None:
        self._images = [leaf for leaf in observations.leaves if _is_pixels(leaf)]
        self._others = Observations([leaf for leaf in observations.leaves if not _is_pixels(leaf)])
        self._columns = observations.columns
        self.has_pixels = bool(self._images)
        self.real_bytes = _FLOAT_BYTES * self._others.features
        self.nbytes = self.real_bytes + sum(leaf.size for leaf in self._images)
        self._empty = (
            np.zeros(self.nbytes, np.uint8)
            if self.has_pixels
            else np.zeros(observations.features, np.float32)
        )
        among_pixels = iter(side_by_side(leaf.size for leaf in self._images))
        among_reals = iter(self._others.columns)
        # For each leaf in the order of the features: whether it is pixels, and where among them.
        self.places = [
            (True, next(among_pixels)) if _is_pixels(leaf) else (False, next(among_reals))
            for leaf in observations.leaves
        ]

    def zeros(self, count: int) -> np.ndarray:
        return np.tile(self._empty, (count, 1))

    def pack(self, observation: Any) -> np.ndarray:
        reals = self._others.encode(observation)
        if not self.has_pixels:
            return reals
        images = [_pixels(leaf, observation, leading=0) for leaf in self._images]
        return np.concatenate([reals.view(np.uint8), *images])

    def pack_batch(self, stacked: Any) -> np.ndarray:
        """From observations as a vector environment stacks them."""
        if not self.has_pixels:
            return self._others.encode_batch(stacked)
        reals = [self._others.encode_batch(stacked).view(np.uint8)] if self.real_bytes else []
        images = [_pixels(leaf, stacked, leading=1) for leaf in self._images]
        return np.concatenate([*reals, *images], axis=1)

    def among_reals(self, features: slice) -> slice:
        """Where these features, which are no pixels, are in what `reals` gives."""
        pixels_before = sum(
            columns.stop - columns.start
            for columns, (is_pixels, _) in zip(self._columns, self.places, strict=True)
            if is_pixels and columns.stop <= features.start
        )
        return slice(features.start - pixels_before, features.stop - pixels_before)

    def features(self, rows: np.ndarray) -> np.ndarray:
        """As `Observations.encode_batch` would give them."""
        if not self.has_pixels:
            return rows
        others, pixels = self.reals(rows), rows[:, self.real_bytes :]
        parts = [(pixels if is_pixels else others)[:, place] for is_pixels, place in self.places]
        return np.concatenate(parts, 1, dtype=np.float32)

    def reals(self, rows: np.ndarray) -> np.ndarray:
        """The features that are not pixels."""
        return rows[..., : self.real_bytes].view(np.float32) if self.has_pixels else rows


def _is_pixels(leaf: Leaf) -> bool:
    return leaf.space.dtype == np.uint8 and leaf.image_axis is not None


def _pixels(leaf: Leaf, observation: Any, *, leading: int) -> np.ndarray:
    """The image as flat bytes, after `leading` axes that are kept."""
    values = numbers_of(leaf, observation)
    require_shape(leaf, values.shape[leading:])
    flat = values.reshape(*values.shape[:leading], -1)
    if flat.dtype != np.uint8 and not ((flat >= 0) & (flat <= 255) & (flat % 1 == 0)).all():
        raise InputError(
            f"The space of {leaf.name} is uint8, but it holds other values than 0 to 255. "
            "Return whole numbers, or give the space a float type."
        )
    return flat.astype(np.uint8, copy=False)
