"""A GRU over whole segments on a CPU, with a backward pass of its own.

Only what waits for the step before is in the loops, and the rest is done for all rows at once.
With `r`, `z` and `n` as in `torch.nn.GRUCell`,

    n = tanh(seen_n + r * recalled_n)        state = n + z * (before - n)
"""

import numpy as np
import torch
from torch import Tensor, nn

from dist_pg.policies.kernels import Array, gradient_of, product, quietly
from dist_pg.policies.memory import Sequences, by_position


class GruByHand:
    def __init__(self, cell: nn.GRUCell) -> None:
        self._cell, self._width = cell, cell.hidden_size

    @quietly  # A gate that is shut divides by infinity.
    def forward(self, inputs: Tensor, sequences: Sequences) -> Tensor:
        """As `memory.unroll`."""
        cell, width = self._cell, self._width
        self._layout = layout = by_position(sequences.lengths)
        self._inputs = seen = inputs.numpy().take(layout.rows, 0)
        # The two gates are kept as `1 + exp(-sum)`, which is divided by.
        sign = np.array([-1, -1, 1], seen.dtype)[:, None, None]
        of_input, of_state, bias_ih, bias_hh = (
            np.multiply(each.detach().numpy().reshape(3, width, -1).mT, sign, order="C")
            for each in (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh)
        )
        self._sums = sums = np.empty((4, len(seen), width), seen.dtype)  # r, z, recalled_n, seen_n
        for part, place in enumerate((0, 1, 3)):
            product(seen, of_input[part], sums[place])
        sums[:2] += bias_ih[:2] + bias_hh[:2]
        sums[2] = bias_hh[2]
        sums[3] += bias_ih[2]

        starts = len(layout.segments)
        self._states = np.empty((starts + len(seen), width), seen.dtype)
        self._states[:starts] = sequences.start.numpy()[layout.segments]
        _step_forward(sums, self._states, of_state, layout.running)
        return torch.from_numpy(self._states.take(starts + layout.places, 0))

    @quietly
    def backward(self, gradient: Array) -> None:
        """Overwrite each parameter's `grad`, given the gradient by the states. Call it once."""
        cell, layout = self._cell, self._layout
        gradient = np.asarray(gradient).take(layout.rows, 0)
        reset, update = np.divide(1, self._sums[:2], out=self._sums[:2])
        recalled, new = self._sums[2:]
        running = np.array(layout.running)
        back = np.repeat(np.append(running[0], running[:-1]), running)
        before = self._states.take(running[0] + np.arange(len(new)) - back, 0)

        # Each sum's gradient is the state's times a factor that the forward pass has fixed.
        factors, renewed = np.empty((len(new), 3, self._width), new.dtype), 1 - update
        of_new = (1 - new * new) * renewed
        np.multiply(of_new, reset, out=factors[:, 2])
        np.multiply(factors[:, 2], (1 - reset) * recalled, out=factors[:, 0])
        np.multiply((before - new) * update, renewed, out=factors[:, 1])
        _step_back(gradient, factors, update, cell.weight_hh.detach().numpy(), layout.running)

        by_sums = factors.reshape(len(new), -1)
        _note_gradients(by_sums, before, cell.weight_hh, cell.bias_hh)
        np.multiply(of_new, gradient, out=factors[:, 2])
        _note_gradients(by_sums, self._inputs, cell.weight_ih, cell.bias_ih)


def _note_gradients(by_sums: np.ndarray, inputs: np.ndarray, weight: Tensor, bias: Tensor) -> None:
    product(by_sums.T, inputs, np.asarray(gradient_of(weight)))
    np.dot(np.ones(len(by_sums), by_sums.dtype), by_sums, np.asarray(gradient_of(bias)))


def _step_forward(
    sums: np.ndarray, states: np.ndarray, weight: np.ndarray, running: list[int]
) -> None:
    """`states` begins with the segments' starts. The last of the `sums` becomes `n`."""
    state, states, end, one = states, states[running[0] :], 0, states.dtype.type(1)
    for count in running:
        rows, before, end = slice(end, end + count), state[:count], end + count
        own, new, state = sums[:3, rows], sums[3, rows], states[rows]
        own += before @ weight
        gates = own[:2]
        np.exp(gates, out=gates)
        gates += one
        new += own[2] / own[0]
        np.tanh(new, out=new)
        np.subtract(before, new, out=state)
        state /= own[1]
        state += new


def _step_back(
    gradient: np.ndarray,
    factors: np.ndarray,
    update: np.ndarray,
    weight: np.ndarray,
    running: list[int],
) -> None:
    """Each state's `gradient` gains what comes from later steps, and multiplies its `factors`."""
    flat, start, later = factors.reshape(len(factors), -1), len(gradient), gradient[:0]
    for count in reversed(running):
        rows, start = slice(start - count, start), start - count
        own = gradient[rows]
        own[: len(later)] += later
        factors[rows] *= own[:, None]
        later = flat[rows] @ weight
        later += own * update[rows]
