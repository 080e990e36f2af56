"""The window of recent batches, bounded by size, by age and by how much they still say."""

from collections import deque
from collections.abc import Sequence

from torch import Tensor

from dist_pg.experience.batch import Batch

# Below this effective sample size, the oldest steps only hold the policy back.
LEAST_ESS = 0.5


class Replay:
    def __init__(self) -> None:
        self._updates: deque[Sequence[Batch[Tensor]]] = deque()

    def add(self, fresh: Sequence[Batch[Tensor]], *, window: int) -> None:
        """Take one update's fresh batches, and keep those of the last `window` updates."""
        self._updates.append(fresh)
        while len(self._updates) > window:
            self._updates.popleft()

    def usable(self, version: int, max_lag: int) -> list[list[Batch[Tensor]]]:
        """What a learner at `version` may train on, for each update, with the oldest first."""
        return [[x for x in update if version - x.version <= max_lag] for update in self._updates]

    def follow(self, oldest_ess: float) -> None:
        """With a low one, the next update's window is shorter by one than this one's."""
        if oldest_ess < LEAST_ESS:
            for _ in range(min(2, len(self._updates) - 1)):
                self._updates.popleft()
