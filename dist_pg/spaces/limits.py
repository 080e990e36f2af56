"""How large and how fine a space may be. It is measured before anything of its size is built."""

from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from dist_pg.errors import InputError
from dist_pg.spaces.leaves import Leaf

MAX_FEATURES = 10_000_000
MAX_ACTION_VALUES = 1_000_000


def require_small_observation(leaves: Sequence[Leaf]) -> None:
    widths = {
        leaf.name: leaf.size if isinstance(leaf.space, Box | MultiBinary) else sum(_counts(leaf))
        for leaf in leaves
    }
    if (total := sum(widths.values())) > MAX_FEATURES:
        raise InputError(
            f"The observation has {total:,} entries with its choices one-hot, and the limit is "
            f"{MAX_FEATURES:,}. Make {max(widths, key=widths.__getitem__)} smaller, or split a "
            "large choice into a MultiDiscrete of small ones."
        )


def require_small_action(leaves: Sequence[Leaf]) -> None:
    """Choices lie in one table, in which each takes the room of the largest."""
    choices = [leaf for leaf in leaves if not isinstance(leaf.space, Box)]
    largest = max((max(_counts(leaf), default=0) for leaf in choices), default=0)
    total = sum(leaf.size * (1 if isinstance(leaf.space, Box) else largest) for leaf in leaves)
    if total > MAX_ACTION_VALUES:
        raise InputError(
            f"The action has {total:,} values, with each choice counted as the largest, and the "
            f"limit is {MAX_ACTION_VALUES:,}. Use fewer entries, or split a large choice into a "
            "MultiDiscrete of small ones."
        )


def require_resolved_by_float32(leaves: Sequence[Leaf]) -> None:
    for leaf in leaves:
        if isinstance(box := leaf.space, Box) and not np.can_cast(box.dtype, np.float32):
            low, high = (x.astype(np.float64).clip(-1e300, 1e300) for x in (box.low, box.high))
            if ((low < high) & (high - low < 1e-6 * np.abs(high))).any():
                raise InputError(
                    f"{leaf.name} has a narrow range far from 0, which float32 cannot resolve. "
                    "Subtract its offset in the environment."
                )


def _counts(leaf: Leaf) -> list[int]:
    """As Python's integers, whose sum cannot overflow."""
    if isinstance(leaf.space, MultiBinary):
        return [2]
    return leaf.choices[0].tolist()
