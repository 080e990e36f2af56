"""What a space leaves open, and what a run takes it to mean. The settings have these names too."""

from dataclasses import dataclass
from typing import Literal

Images = Literal["auto", "none"] | list[str]
# An action's range up to this wide is never doubted.
SURELY_REAL_RANGE = 1e4
# No real range is wider than this, so such bounds are a way to write infinity.
WIDEST_RANGE = 1e30


@dataclass(frozen=True)
class Guesses:
    widest_action_range: float = WIDEST_RANGE
    action_scale: float = 1.0
    images: Images = "auto"

    @property
    def widest_real_range(self) -> float:
        return min(self.widest_action_range, WIDEST_RANGE)
