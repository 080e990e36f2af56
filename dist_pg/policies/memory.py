"""What a policy remembers, over segments of different lengths that lie end to end in one array.

Its memory is a GRU's state, and then its history: the earlier inputs, with the oldest first.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Sequences:
    """How flat rows divide into segments, and the state before each segment's first row."""

    lengths: np.ndarray  # [S]; on the host, so that slicing never waits for a GPU
    start: Tensor  # [S, memory width]


def histories(inputs: Tensor, lengths: np.ndarray, start: Tensor) -> Tensor:
    """Each of `[N, width]` rows' history. `start` has that of each segment's first row."""
    frames = start.shape[1] // inputs.shape[1]
    segment = np.repeat(np.arange(len(lengths)), lengths)[:, None]
    earlier = np.arange(len(inputs))[:, None] + np.arange(-frames, 0)
    position = earlier - (lengths.cumsum() - lengths)[segment]
    index = np.where(position < 0, len(inputs) + (segment + 1) * frames + position, earlier)
    table = torch.cat([inputs, start.reshape(-1, inputs.shape[1]).to(inputs.dtype)])
    return table[index].flatten(1)


def unroll(cell: nn.GRUCell, inputs: Tensor, sequences: Sequences) -> Tensor:
    """The state after each of `[N, features]` rows. No state crosses into another segment.

    Rows are regrouped by their position in the segment, longest segments first, so that the
    segments still running are always a prefix and nothing is padded.
    """
    lengths = sequences.lengths
    longest_first = np.argsort(-lengths, kind="stable")
    position = np.arange(len(inputs)) - np.repeat(lengths.cumsum() - lengths, lengths)
    order = np.lexsort((np.repeat(longest_first.argsort(), lengths), position))

    state, states = sequences.start[longest_first], []
    for rows in inputs[order].split(np.bincount(position).tolist()):
        state = cell(rows, state[: len(rows)])
        states.append(state)
    return torch.cat(states)[order.argsort()]
