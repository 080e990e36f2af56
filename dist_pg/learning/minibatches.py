"""Shuffled minibatches that add up to a given number of samples."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dist_pg.learning.cuda import to_device
from dist_pg.learning.graphs import Graphs
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.steps import Steps
from dist_pg.learning.team import ALONE, Team
from dist_pg.policies.memory import Sequences
from dist_pg.policies.mlp import Scratch


class Minibatch(NamedTuple):
    rows: Tensor  # this learner's share
    weight: float  # of each row in the whole minibatch's mean
    sequences: Sequences | None = None


class Gathered(NamedTuple):
    """What one step of training gets. In a CUDA graph the rates are tensors."""

    minibatch: Minibatch
    columns: Sequence[Tensor]  # the minibatch's rows of each table
    rates: Sequence[float | Tensor]
    scratch: Scratch


@dataclass(frozen=True)
class Shuffler:
    size: int
    generator: np.random.Generator
    team: Team = ALONE
    graphs: Graphs | None = None  # only where all minibatches have one shape and one weight

    def run(
        self,
        train: Callable[[Gathered], None],
        optimizer: Optimizer,
        minibatches: Iterable[Minibatch],
        *,
        tables: Sequence[Tensor],
        rates: Sequence[float],
        constants: Hashable = None,
    ) -> None:
        """`train` may be replayed as a graph, so `constants` has each other number that it uses."""
        if self.graphs is None:
            scratch: Scratch = {}
            for minibatch in minibatches:
                columns = [table.index_select(0, minibatch.rows) for table in tables]
                train(Gathered(minibatch, columns, rates, scratch))
                optimizer.adapt_axes()
            return
        step = self.graphs.step_of(optimizer, optimizer.changed_by_a_step)
        for number, minibatch in enumerate(minibatches):
            if not number:
                step.prepare(tables, len(minibatch.rows), rates, constants)
            for table, column in zip(tables, step.columns, strict=True):
                torch.index_select(table, 0, minibatch.rows, out=column)
            step.run(partial(train, Gathered(minibatch, step.columns, step.rates, step.scratch)))
            optimizer.adapt_axes()

    def for_actor(self, steps: Steps, samples: float) -> Iterator[Minibatch]:
        """Single steps, or whole segments for a policy with memory."""
        if steps.memory.shape[1]:
            return self.of_segments(steps.sequences, samples)
        return self.of_rows(len(steps), samples, steps.reward.device)

    def of_rows(self, rows: int, samples: float, device: torch.device) -> Iterator[Minibatch]:
        """No row repeats before all have been used, and no minibatch is a remainder."""
        size = min(self.size, rows)
        count = math.ceil(samples / size)
        order = self._shuffles(rows, math.ceil(count * size / rows))[: count * size]
        for chosen in to_device(order, device).split(size):
            yield Minibatch(chosen[self.team.share], 1 / size)

    def of_segments(self, sequences: Sequences, samples: float) -> Iterator[Minibatch]:
        """Whole segments, of about `size` rows in all."""
        lengths, device = sequences.lengths, sequences.start.device
        starts, size = lengths.cumsum() - lengths, min(self.size, lengths.sum())
        order = self._shuffles(len(lengths), math.ceil((samples + size) / lengths.sum()))
        numbers = (lengths[order].cumsum() - lengths[order]) // size
        for number in np.unique(numbers[numbers * size < samples]):
            chosen = order[slice(*np.searchsorted(numbers, [number, number + 1]))]
            mine, weight = chosen[self.team.share], 1 / int(lengths[chosen].sum())
            if not mine.size:  # more learners than segments: take part, and add nothing
                mine, weight = chosen[:1], 0.0
            rows = np.concatenate([starts[index] + np.arange(lengths[index]) for index in mine])
            part = Sequences(lengths[mine], sequences.start[mine])
            yield Minibatch(to_device(rows, device), weight, part)

    def _shuffles(self, items: int, times: int) -> np.ndarray:
        return np.concatenate([self.generator.permutation(items) for _ in range(times)])
