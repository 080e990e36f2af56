"""Actions and observations that arrive late, by a number of steps that each episode draws."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_pg.errors import InputError

LONGEST_STEPS = 1000


def require_steps(name: str, value: Any) -> None:
    is_pair = isinstance(value, Sequence | np.ndarray) and len(value) == 2
    is_whole = is_pair and all(isinstance(bound, int | np.integer) for bound in value)
    if not (is_whole and 0 <= value[0] <= value[1] <= LONGEST_STEPS):
        raise InputError(
            f"{name} is {value!r}, but it holds the fewest and the most steps, such as (0, 2). "
            f"They are whole numbers up to {LONGEST_STEPS}."
        )


class Delay:
    """Until an episode is as old as its delay, its first value stands in for earlier ones."""

    def __init__(self, count: int) -> None:
        self._steps = np.zeros(count, np.int64)
        self._earlier: deque[np.ndarray] = deque()  # newest first

    def draw(self, index: int, bounds: Sequence[int], generator: np.random.Generator) -> None:
        self._steps[index] = generator.integers(bounds[0], bounds[1] + 1) if bounds[1] else 0

    def late(self, values: np.ndarray, age: np.ndarray, *, keep: bool = True) -> np.ndarray:
        """With `keep`, these are the values of a new step."""
        if not (longest := self._steps.max()):
            self._earlier.clear()
            return values
        back, late = np.minimum(self._steps, age), np.array(values)
        for steps, earlier in enumerate(self._earlier, 1):
            late[back == steps] = earlier[back == steps]
        if keep:
            self._earlier.appendleft(np.array(values))
            while len(self._earlier) > longest:
                self._earlier.pop()
        return late
