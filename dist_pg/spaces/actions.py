"""An action as one vector: the entries of all its Boxes, then the index of each choice.

A bounded Box's range is laid over [-1, 1], so that one initial std suits any units.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from dist_pg.errors import InputError
from dist_pg.spaces.guesses import Guesses
from dist_pg.spaces.leaves import Leaf, assemble, leaves_of, unstack
from dist_pg.spaces.limits import require_small_action


class Actions:
    def __init__(self, space: Space, guesses: Guesses | None = None) -> None:
        self._space, self.leaves = space, leaves_of(space, "action")
        require_small_action(self.leaves)
        boxes = [leaf for leaf in self.leaves if isinstance(leaf.space, Box)]
        others = [leaf for leaf in self.leaves if not isinstance(leaf.space, Box)]
        self.continuous = sum(leaf.size for leaf in boxes)
        self.choices = [int(count) for leaf in others for count in leaf.choices[0]]
        self.size = self.continuous + len(self.choices)
        if not self.size:
            raise InputError(f"The action space {space} is empty.")

        self._stored_order, start, places = boxes + others, 0, {}
        for leaf in self._stored_order:
            places[leaf.path] = slice(start, start + leaf.size)
            start += leaf.size
        self.columns = [places[leaf.path] for leaf in self.leaves]
        self.low, self.high, self.center, self.half_width = np.concatenate(
            [_range(leaf, guesses or Guesses()) for leaf in self._stored_order], axis=1
        )
        self._layout = [
            (columns, (-1, *leaf.shape), np.dtype(leaf.space.dtype))
            for leaf, columns in zip(self.leaves, self.columns, strict=True)
        ]

    def decode(self, samples: np.ndarray) -> Sequence[Any] | np.ndarray:
        """The policy's `[B, size]` samples as B members of the action space."""
        stacked = self.decode_stacked(samples)
        # The rows of a flat array are scalars, and a Box of no dimensions holds arrays.
        if isinstance(stacked, np.ndarray) and (stacked.ndim > 1 or not self.continuous):
            return stacked
        return unstack(self._space, stacked)

    def decode_stacked(self, samples: np.ndarray) -> Any:
        """The same as one value of the space's nesting, with a first axis of B in each leaf."""
        clipped = np.minimum(np.maximum(self.to_env_units(samples), self.low), self.high)
        parts = []
        for columns, shape, dtype in self._layout:
            values = clipped[:, columns] if dtype.kind == "f" else clipped[:, columns].round()
            parts.append(values.astype(dtype).reshape(shape))
        # Asking a space for its type is slow, and this runs at every step of a worker.
        return assemble(self._space, iter(parts)) if self.leaves[0].path else parts[0]

    def to_env_units(self, samples: np.ndarray) -> np.ndarray:
        return samples * self.half_width + self.center

    def from_env_units(self, values: np.ndarray) -> np.ndarray:
        samples = (np.reshape(values, (len(values), self.size)) - self.center) / self.half_width
        index = samples[:, self.continuous :]
        if not ((index >= 0) & (index < self.choices) & (index % 1 == 0)).all():
            raise InputError(f"An action is not in {self._space}.")
        return samples.astype(np.float32)

    def flatten(self, stacked: Any) -> np.ndarray:
        """Members of the space, stacked, as `[N, size]` in the environment's units."""
        parts = [np.reshape(leaf.pick(stacked), (-1, leaf.size)) for leaf in self._stored_order]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    @property
    def widths(self) -> np.ndarray:
        """Of each Box entry's range. The largest floats are cut, or they would overflow."""
        return (self.high.clip(max=1e300) - self.low.clip(min=-1e300))[: self.continuous]

    @property
    def log_scale(self) -> float:
        """How much lower an action's log-density is in the environment's units."""
        return float(np.log(self.half_width).sum())

    @property
    def logit_index(self) -> np.ndarray:
        """`[choices, most values]`: where each value's logit is. Padding points past the end."""
        counts = np.array(self.choices)[:, None]
        place = np.arange(counts.max())
        return np.where(place < counts, counts.cumsum(0) - counts + place, counts.sum())


def _range(leaf: Leaf, guesses: Guesses) -> np.ndarray:
    """Rows of low, high, center and half width."""
    if not isinstance(leaf.space, Box):
        counts, first = leaf.choices
        return np.array([first, first + counts - 1, first, np.ones_like(first)], np.float64)
    low, high = (np.ravel(bound).astype(np.float64) for bound in (leaf.space.low, leaf.space.high))
    widest, unit = guesses.widest_real_range, guesses.action_scale
    bounded = (low < high) & (high / 2 - low / 2 <= widest / 2)
    start = np.clip(0, low, high)
    bottom, top = np.where(bounded, low, start - unit), np.where(bounded, high, start + unit)
    return np.array([low, high, (top + bottom) / 2, np.where(bounded, (top - bottom) / 2, unit)])
