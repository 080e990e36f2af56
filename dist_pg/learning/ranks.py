"""Data parallelism. Every learner holds the same replay and draws the same minibatches, works on
its part of each, and adds its gradient to the others'. So N learners take one learner's steps."""

from dataclasses import dataclass

import torch.distributed
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    own: int = 0
    count: int = 1

    @property
    def part(self) -> slice:
        return slice(self.own, None, self.count)

    def add_up(self, tensor: Tensor) -> None:
        if self.count > 1:
            torch.distributed.all_reduce(tensor)

    def follow_first(self, tensor: Tensor) -> None:
        if self.count > 1:
            torch.distributed.broadcast(tensor, src=0)


ALONE = Ranks()
