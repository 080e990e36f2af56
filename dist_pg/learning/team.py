"""Data parallelism. Every learner holds the same replay and draws the same minibatches, works on
its share of each, and adds its gradient to the others'. So N learners take one learner's steps."""

from dataclasses import dataclass

import torch.distributed
from torch import Tensor


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def share(self) -> slice:
        return slice(self.rank, None, self.size)

    def add_up(self, tensor: Tensor) -> None:
        if self.size > 1:
            torch.distributed.all_reduce(tensor)

    def follow_first(self, tensor: Tensor) -> None:
        if self.size > 1:
            torch.distributed.broadcast(tensor, src=0)


ALONE = Team()
