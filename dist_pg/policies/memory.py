"""What a policy remembers, over segments of different lengths that lie end to end in one array.

Its memory is a GRU's state, and then its history: the earlier inputs, with the oldest first.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Sequences:
    """How flat rows divide into segments, and the state before each segment's first row."""

    lengths: np.ndarray  # [S]; on the host, so that slicing never waits for a GPU
    start: Tensor  # [S, memory width]

    @cached_property
    def ends(self) -> np.ndarray:
        return self.lengths.cumsum()


def histories(inputs: Tensor, lengths: np.ndarray, start: Tensor) -> Tensor:
    """Each of `[N, width]` rows' history. `start` has that of each segment's first row."""
    frames = start.shape[1] // inputs.shape[1]
    segment = np.repeat(np.arange(len(lengths)), lengths)[:, None]
    earlier = np.arange(len(inputs))[:, None] + np.arange(-frames, 0)
    position = earlier - (lengths.cumsum() - lengths)[segment]
    index = np.where(position < 0, len(inputs) + (segment + 1) * frames + position, earlier)
    table = torch.cat([inputs, start.reshape(-1, inputs.shape[1]).to(inputs.dtype)])
    return table[index].flatten(1)


class ByPosition(NamedTuple):
    """Rows regrouped by their position in the segment, longest segments first, so that the
    segments still running are always a prefix and nothing is padded."""

    segments: np.ndarray  # in that order
    rows: np.ndarray  # likewise
    places: np.ndarray  # where each row has gone
    running: list[int]  # how many segments reach each position


def by_position(lengths: np.ndarray) -> ByPosition:
    longest_first = np.argsort(-lengths, kind="stable")
    position = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    running = np.bincount(position)
    places = (running.cumsum() - running)[position] + np.repeat(longest_first.argsort(), lengths)
    rows = np.empty_like(places)
    rows[places] = np.arange(len(places))
    return ByPosition(longest_first, rows, places, running.tolist())


def unroll(cell: nn.GRUCell, inputs: Tensor, sequences: Sequences) -> Tensor:
    """The state after each of `[N, features]` rows. No state crosses into another segment."""
    layout = by_position(sequences.lengths)
    state, states = sequences.start[layout.segments], []
    for rows in inputs[layout.rows].split(layout.running):
        state = cell(rows, state[: len(rows)])
        states.append(state)
    return torch.cat(states)[layout.places]
