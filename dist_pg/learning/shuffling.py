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
from dist_pg.learning.share import Share
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor

_FIRST = np.zeros(1, np.int64)  # for a rank that holds none of a minibatch, and adds nothing


class Draw(NamedTuple):
    """This learner's part of one minibatch."""

    rows: Tensor
    fraction: float  # of the whole minibatch; 1 for a learner that is alone
    sequences: Sequences | None = None


@dataclass(frozen=True)
class Shuffler:
    size: int
    generator: np.random.Generator

    def for_actor(
        self, actor: Actor, own: Batch[Tensor], share: Share, samples: float
    ) -> Iterator[Draw]:
        """Single steps, or whole segments for a policy with memory."""
        if actor.needs_segments:
            return self.of_segments(Sequences(own.lengths, own.memory), share, samples)
        return self.of_rows(share, samples, own.reward.device)

    def of_rows(self, share: Share, samples: float, device: torch.device) -> Iterator[Draw]:
        """No row repeats before all have been used, and no minibatch is a remainder."""
        rows = share.steps
        size = min(self.size, rows)
        count = math.ceil(samples / size)
        order = self._shuffles(rows, math.ceil(count * size / rows))[: count * size]
        if share.ranks.count == 1:
            return (Draw(chosen, 1.0) for chosen in to_device(order, device).split(size))
        return (own_part(chosen, share, device) for chosen in order.reshape(count, size))

    def of_segments(self, own: Sequences, share: Share, samples: float) -> Iterator[Draw]:
        """Whole segments, of about `size` rows in all."""
        lengths, size = share.lengths, min(self.size, share.steps)
        order = self._shuffles(len(lengths), math.ceil((samples + size) / share.steps))
        numbers = (lengths[order].cumsum() - lengths[order]) // size
        for number in np.unique(numbers[numbers * size < samples]):
            chosen = order[slice(*np.searchsorted(numbers, [number, number + 1]))]
            yield own_segments(chosen, share, own)

    def _shuffles(self, items: int, times: int) -> np.ndarray:
        return np.concatenate([self.generator.permutation(items) for _ in range(times)])


def own_part(rows: np.ndarray, share: Share, device: torch.device) -> Draw:
    """Of these rows of the whole replay."""
    mine = share.own_among(rows)
    return Draw(to_device(mine if mine.size else _FIRST, device), len(mine) / len(rows))


def own_segments(segments: np.ndarray, share: Share, own: Sequences) -> Draw:
    """Of these segments of the whole replay."""
    mine = share.own_segments_among(segments)
    fraction = float(own.lengths[mine].sum() / share.lengths[segments].sum())
    mine = mine if mine.size else _FIRST
    part = Sequences(own.lengths[mine], own.start[mine])
    shifts = own.ends[mine] - part.ends
    rows = np.arange(part.ends[-1]) + np.repeat(shifts, part.lengths)
    return Draw(to_device(rows, own.start.device), fraction, part)
