"""Shuffled minibatches that add up to a given number of samples."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dist_pg.learning.steps import Steps
from dist_pg.policies.memory import Sequences


def for_actor(
    steps: Steps, *, samples: float, size: int, generator: np.random.Generator
) -> Iterator[tuple[Tensor, Sequences | None]]:
    """Single steps, or whole segments for a policy with memory."""
    if steps.memory.shape[1]:
        return of_segments(steps.sequences, samples=samples, size=size, generator=generator)
    device = steps.reward.device
    rows = of_rows(len(steps), samples=samples, size=size, generator=generator, device=device)
    return ((each, None) for each in rows)


def of_rows(
    rows: int, *, samples: float, size: int, generator: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Row indices. No row repeats before all have been used, and no minibatch is a remainder."""
    size = min(size, rows)
    count = math.ceil(samples / size)
    shuffles = [generator.permutation(rows) for _ in range(math.ceil(count * size / rows))]
    order = torch.from_numpy(np.concatenate(shuffles)[: count * size]).to(device)
    return iter(order.split(size))


def of_segments(
    sequences: Sequences, *, samples: float, size: int, generator: np.random.Generator
) -> Iterator[tuple[Tensor, Sequences]]:
    """The rows of whole segments, about `size` at a time."""
    lengths, device = sequences.lengths, sequences.start.device
    starts, size = lengths.cumsum() - lengths, min(size, lengths.sum())
    shuffles = math.ceil((samples + size) / lengths.sum())
    order = np.concatenate([generator.permutation(len(lengths)) for _ in range(shuffles)])
    minibatch = (lengths[order].cumsum() - lengths[order]) // size
    for number in np.unique(minibatch[minibatch * size < samples]):
        chosen = order[slice(*np.searchsorted(minibatch, [number, number + 1]))]
        rows = np.concatenate([starts[index] + np.arange(lengths[index]) for index in chosen])
        yield torch.from_numpy(rows).to(device), Sequences(lengths[chosen], sequences.start[chosen])
