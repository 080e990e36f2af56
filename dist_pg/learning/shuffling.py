"""Shuffled minibatches that add up to a given number of samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.learning.cuda import to_device
from dist_pg.learning.ranks import ALONE, Ranks
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor


class Draw(NamedTuple):
    """This learner's part of one minibatch."""

    rows: Tensor
    share: float  # of the whole minibatch; 1 for a learner that is alone
    sequences: Sequences | None = None


@dataclass(frozen=True)
class Shuffler:
    size: int
    generator: np.random.Generator
    ranks: Ranks = ALONE

    def for_actor(self, actor: Actor, batch: Batch[Tensor], samples: float) -> Iterator[Draw]:
        """Single steps, or whole segments for a policy with memory."""
        if actor.needs_segments:
            return self.of_segments(Sequences(batch.lengths, batch.memory), samples)
        return self.of_rows(batch.steps, samples, batch.reward.device)

    def of_rows(self, rows: int, samples: float, device: torch.device) -> Iterator[Draw]:
        """No row repeats before all have been used, and no minibatch is a remainder."""
        size = min(self.size, rows)
        count = math.ceil(samples / size)
        order = self._shuffles(rows, math.ceil(count * size / rows))[: count * size]
        for chosen in to_device(order, device).split(size):
            mine = chosen[self.ranks.part]
            # With more learners than rows, some take part and add nothing.
            yield Draw(mine if len(mine) else chosen[:1], len(mine) / size)

    def of_segments(self, sequences: Sequences, samples: float) -> Iterator[Draw]:
        """Whole segments, of about `size` rows in all."""
        lengths, device = sequences.lengths, sequences.start.device
        starts, size = lengths.cumsum() - lengths, min(self.size, lengths.sum())
        order = self._shuffles(len(lengths), math.ceil((samples + size) / lengths.sum()))
        numbers = (lengths[order].cumsum() - lengths[order]) // size
        for number in np.unique(numbers[numbers * size < samples]):
            chosen = order[slice(*np.searchsorted(numbers, [number, number + 1]))]
            mine = chosen[self.ranks.part]
            share = float(lengths[mine].sum() / lengths[chosen].sum())
            mine = mine if mine.size else chosen[:1]
            rows = np.concatenate([starts[index] + np.arange(lengths[index]) for index in mine])
            part = Sequences(lengths[mine], sequences.start[mine])
            yield Draw(to_device(rows, device), share, part)

    def _shuffles(self, items: int, times: int) -> np.ndarray:
        return np.concatenate([self.generator.permutation(items) for _ in range(times)])
