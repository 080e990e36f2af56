"""The learners of one run, and what they tell each other. All must make the same calls in turn.

For a learner that is alone, each call costs nothing.
"""

import math
from dataclasses import dataclass

import torch.distributed
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    def add_up(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.count > 1:
            torch.distributed.all_reduce(tensor)
        return tensor

    def follow_first(self, tensor: Tensor) -> None:
        if self.count > 1:
            torch.distributed.broadcast(tensor, src=0)

    def counts(self, rows: Tensor) -> list[int]:
        """How many each rank has, which may be none."""
        if self.count == 1:
            return [len(rows)]
        counts = rows.new_zeros(self.count, dtype=torch.int64)
        counts[self.own] = len(rows)
        return self.add_up(counts).tolist()

    def joined(self, rows: Tensor) -> Tensor:
        """All ranks' rows, one rank's after another's."""
        if self.count == 1:
            return rows
        counts = self.counts(rows)
        whole = rows.new_zeros(sum(counts), *rows.shape[1:])
        whole[sum(counts[: self.own]) :][: len(rows)] = rows
        return self.add_up(whole) if whole.numel() else whole

    def evenly_spaced(self, rows: Tensor, *, most: int) -> Tensor:
        """Some of the `joined` rows. Only those travel."""
        counts = self.counts(rows)
        stride = math.ceil(sum(counts) / most)
        return self.joined(rows[-sum(counts[: self.own]) % stride :: stride])

    def extremes(self, rows: Tensor) -> Tensor:
        """Two rows: each column's lowest and its highest, among the `joined` rows."""
        found = self.joined(torch.stack([rows.amin(0), rows.amax(0)]) if len(rows) else rows)
        return found if self.count == 1 else torch.stack([found.amin(0), found.amax(0)])


ALONE = Ranks()
