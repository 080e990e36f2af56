"""What a trained policy refuses to act on. `policies/exported_policy.py` has the same as tensors.

A Box's bounds are not held to, since many environments overstep their own.
"""

import numpy as np
from gymnasium.spaces import MultiBinary

from dist_pg.errors import InputError
from dist_pg.spaces import Spaces


def whole_number_columns(spaces: Spaces) -> list[tuple[str, slice, int]]:
    """For pixels and bits: the name, the features, and the largest value."""
    observations = spaces.observations
    parts = zip(observations.leaves, observations.columns, spaces.rows.places, strict=True)
    return [
        (leaf.name, columns, 255 if is_pixels else 1)
        for leaf, columns, (is_pixels, _) in parts
        if is_pixels or isinstance(leaf.space, MultiBinary)
    ]


def require_in_space(spaces: Spaces, encoded: np.ndarray) -> None:
    """For `[B, features]`. Encoding them has checked their shapes and their choices."""
    if not (is_finite := np.isfinite(encoded)).all():
        for leaf, columns in zip(
            spaces.observations.leaves, spaces.observations.columns, strict=True
        ):
            _require(is_finite[:, columns], f"{leaf.name} holds a NaN or an infinity")
    for name, columns, largest in whole_number_columns(spaces):
        values = encoded[:, columns]
        is_whole = values == values.clip(0, largest).round()
        _require(is_whole, f"{name} holds other values than the whole numbers 0 to {largest}")


def _require(holds: np.ndarray, problem: str) -> None:
    if not holds.all():
        where = f", in row {holds.all(1).argmin()}" if len(holds) > 1 else ""
        raise InputError(f"{problem}{where}.")
