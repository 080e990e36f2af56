"""Data parallelism: which part of the replay one of several learners holds.

Observations stay with the rank that received them, and only that rank runs the networks on them.
The few numbers for each step that estimators and controllers read are put together on every rank.
All draw the same minibatches from the whole, and each adds its rows' gradient to the others'. So
N learners take one learner's steps, however unevenly the steps are divided.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.learning.cuda import to_device
from dist_pg.process.ranks import ALONE, Ranks

_NARROW = "log_prob", "reward", "terminated", "truncated", "age", "last", "opens_lane"


@dataclass(frozen=True)
class Share:
    """A rank that holds no step works on one blank step, which counts for nothing."""

    lengths: np.ndarray  # of all ranks' segments
    is_own: np.ndarray  # for each of those
    ranks: Ranks = ALONE

    @classmethod
    def of_all(cls, lengths: np.ndarray) -> "Share":
        return cls(lengths, np.ones(len(lengths), bool))

    @cached_property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def fraction(self) -> float:
        return self.own_among_last(len(self.lengths)) / self.steps

    def own_among_last(self, segments: int) -> int:
        """In steps."""
        return int(self.lengths[-segments:] @ self.is_own[-segments:])

    def whole(self, *columns: Tensor) -> Sequence[Tensor]:
        """Each `[N]` column for all ranks' steps, given this rank's."""
        if self.ranks.count == 1:
            return columns
        rows = to_device(self._rows, columns[0].device)
        table = columns[0].new_zeros(len(columns), self.steps, dtype=torch.float64)
        table[:, rows] = torch.stack([column[: len(rows)].double() for column in columns])
        self.ranks.add_up(table)
        return [found.to(column.dtype) for found, column in zip(table, columns, strict=True)]

    def whole_by_segment(self, own: Tensor) -> Tensor:
        """The same for a table with a row for each segment."""
        segments = to_device(np.flatnonzero(self.is_own), own.device)
        table = own.new_zeros(len(self.lengths), *own.shape[1:])
        return self.ranks.add_up(table.index_copy_(0, segments, own[: len(segments)]))

    def outline(self, own: Batch[Tensor]) -> Batch[Tensor]:
        """All ranks' steps. Only a learner that is alone gets their observations and actions."""
        if self.ranks.count == 1:
            return own
        narrow: Any = self.whole(*(getattr(own, name) for name in _NARROW))
        empty = own.map(lambda column: column.new_empty(self.steps, 0))
        return replace(empty, lengths=self.lengths, **dict(zip(_NARROW, narrow, strict=True)))

    def own(self, whole: Tensor) -> Tensor:
        """This rank's rows of a column of all ranks'."""
        if self.ranks.count == 1:
            return whole
        if not self.fraction:
            return torch.zeros_like(whole[:1])
        return whole[to_device(self._rows, whole.device)]

    def own_among(self, rows: np.ndarray) -> np.ndarray:
        """Of these rows of the whole, those that this rank holds, as rows of its own."""
        found = self._own_numbers[rows]
        return found[found >= 0]

    def own_segments_among(self, segments: np.ndarray) -> np.ndarray:
        """The same for segments."""
        return self._own_segment_numbers[segments[self.is_own[segments]]]

    def mean(self, own_mean: Tensor, fraction: float | None = None) -> Tensor:
        """Over all ranks, of which this one has that fraction of the rows; or of the replay."""
        if self.ranks.count == 1:
            return own_mean
        fraction = self.fraction if fraction is None else fraction
        return self.ranks.add_up(own_mean * fraction if fraction else torch.zeros_like(own_mean))

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(np.repeat(self.is_own, self.lengths))

    @cached_property
    def _own_numbers(self) -> np.ndarray:
        numbers = np.full(self.steps, -1)
        numbers[self._rows] = np.arange(len(self._rows))
        return numbers

    @cached_property
    def _own_segment_numbers(self) -> np.ndarray:
        return self.is_own.cumsum() - 1


class Layout(NamedTuple):
    """Of the whole replay, by segment: part after part, and within a part rank after rank."""

    share: Share
    part: np.ndarray
    version: np.ndarray
    time_limit: int | None  # the last segment's


def laid_out(
    parts: Sequence[Sequence[Batch[Tensor]]], ranks: Ranks, device: torch.device
) -> Layout:
    """`parts` has this rank's batches, for as many parts as every other rank has."""
    own = [(number, batch) for number, batches in enumerate(parts) for batch in batches]
    facts = [(number, ranks.own, x.version, x.time_limit or 0, 0) for number, x in own]
    table = np.array(facts, np.int64).reshape(-1, 5).repeat([len(x.lengths) for _, x in own], 0)
    if own:
        table[:, -1] = np.concatenate([batch.lengths for _, batch in own])
    if ranks.count > 1:
        table = ranks.joined(to_device(table, device)).cpu().numpy()
        table = table[table[:, 0].argsort(kind="stable")]
    part, rank, version, time_limit, lengths = table.T.copy()
    return Layout(
        Share(lengths, rank == ranks.own, ranks), part, version, int(time_limit[-1]) or None
    )
