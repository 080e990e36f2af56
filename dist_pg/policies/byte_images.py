"""The shift and the scale of uint8 images, which have no running variance.

They lose their running mean, so that what moves stands out. Each channel is scaled by how far it
moves, since a grid of small codes is often declared as 0 to 255. A scale never falls after the
first update, and rises only where a value would be clipped, so a policy seldom feels it change.
"""

from collections.abc import Callable

import torch
from gymnasium.spaces import Box
from torch import Tensor

from dist_pg.policies.normalizer import Normalizer
from dist_pg.process.ranks import Ranks
from dist_pg.spaces import Spaces

_IMAGES_FOR_A_MEAN = 128
_UNITS_IN_A_RANGE = 5  # the most that the default `observation_clip` leaves whole
_ROOM_TO_GROW = 2


class ByteImages:
    def __init__(self, spaces: Spaces, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._images: list[tuple[slice, tuple[int, int, int], float]] = []
        observations = spaces.observations
        for leaf, columns, (is_pixels, _) in zip(
            observations.leaves, observations.columns, spaces.rows.places, strict=True
        ):
            if is_pixels and isinstance(leaf.space, Box):
                low, high = float(leaf.space.low.min()), float(leaf.space.high.max())
                declared_range = (high - low) or 1
                normalizer.pin(columns, shift=low, scale=declared_range / _UNITS_IN_A_RANGE)
                self._images.append((columns, leaf.by_channel, declared_range))

    def follow(self, rows: Tensor, as_features: Callable[[Tensor], Tensor], ranks: Ranks) -> None:
        """Call it after the normalizer's `update` with the same rows."""
        normalizer, count = self._normalizer, sum(ranks.counts(rows))
        mean = as_features(ranks.evenly_spaced(rows, most=_IMAGES_FOR_A_MEAN)).mean(0)
        extremes = as_features(ranks.extremes(rows))
        is_first = normalizer.count == count
        for columns, shape, declared_range in self._images:
            normalizer.center(columns, mean[columns], rows=count)
            distance = (extremes[:, columns] - normalizer.shift[columns]).abs().amax(0)
            reach = distance.view(shape).amax(1, keepdim=True).clamp(min=1)
            taken_range = (_ROOM_TO_GROW * reach).clamp(max=declared_range).maximum(reach)
            scale = normalizer.scale[columns].view(shape)
            changes = is_first | (reach > _UNITS_IN_A_RANGE * scale)
            scale.copy_(torch.where(changes, taken_range / _UNITS_IN_A_RANGE, scale))
