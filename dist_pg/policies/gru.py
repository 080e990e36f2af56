"""A GRU over whole segments on a CPU, with a backward pass of its own.

Only what waits for the step before is in the loops, in NumPy, whose calls cost a third of torch's.
The rest is done for all rows at once. With `r`, `z` and `n` as in `torch.nn.GRUCell`,

    n = tanh(seen_n + r * recalled_n)        state = n + z * (before - n)
"""

import numpy as np
import torch
from torch import Tensor, nn

from dist_pg.policies.kernels import product
from dist_pg.policies.memory import Sequences, by_position


class GruByHand:
    """Autograd must be off."""

    def __init__(self, cell: nn.GRUCell) -> None:
        self._cell, self._width = cell, cell.hidden_size

    def forward(self, inputs: Tensor, sequences: Sequences) -> Tensor:
        """As `memory.unroll`."""
        cell, width = self._cell, self._width
        self._layout = layout = by_position(sequences.lengths)
        self._inputs = inputs.index_select(0, torch.from_numpy(layout.rows))
        # The two gates are kept as `1 + exp(-sum)`, which is divided by.
        sign = inputs.new_tensor([-1, -1, 1])[:, None, None]
        of_input, of_state = (
            (weight.unflatten(0, (3, width)).mT * sign).contiguous()
            for weight in (cell.weight_ih, cell.weight_hh)
        )
        bias_ih, bias_hh = (bias.view(3, 1, width) * sign for bias in (cell.bias_ih, cell.bias_hh))
        self._sums = sums = inputs.new_empty(4, len(inputs), width)  # r, z, recalled_n, seen_n
        for part, place in enumerate((0, 1, 3)):
            product(self._inputs, of_input[part], sums[place])
        sums[:2] += bias_ih[:2] + bias_hh[:2]
        sums[2] = bias_hh[2]
        sums[3] += bias_ih[2]

        starts = len(layout.segments)
        self._states = inputs.new_empty(starts + len(inputs), width)
        self._states[:starts] = sequences.start[layout.segments]
        _step_forward(sums.numpy(), self._states.numpy(), of_state.numpy(), layout.running)
        return self._states.index_select(0, torch.from_numpy(starts + layout.places))

    def backward(self, gradient: Tensor) -> None:
        """Overwrite each parameter's `grad`, given the gradient by the states. Call it once."""
        cell, layout, width = self._cell, self._layout, self._width
        gradient = gradient.index_select(0, torch.from_numpy(layout.rows))
        reset, update = self._sums[:2].reciprocal_()
        recalled, new = self._sums[2:]
        running = np.array(layout.running)
        earlier = np.repeat(np.append(running[0], running[:-1]), running)
        before = self._states.index_select(
            0, torch.from_numpy(running[0] + np.arange(len(new)) - earlier)
        )
        # Each sum's gradient is the state's times a factor that the forward pass has fixed.
        one = gradient.new_ones(())
        renewed, by_recalled = one - update, gradient.new_empty(len(gradient), 3, width)
        of_new = torch.addcmul(renewed, renewed, new * new, value=-1)
        torch.mul(of_new, reset, out=by_recalled[:, 2])
        recalled.addcmul_(recalled, reset, value=-1)
        torch.mul(by_recalled[:, 2], recalled, out=by_recalled[:, 0])
        torch.mul(torch.sub(before, new, out=new), renewed.mul_(update), out=by_recalled[:, 1])
        arrays = gradient, by_recalled, update, cell.weight_hh.detach()
        _step_back(*(each.numpy() for each in arrays), running=layout.running)

        cell.weight_hh.grad = product(by_recalled.flatten(1).T, before, cell.weight_hh.grad)
        cell.bias_hh.grad = torch.sum(by_recalled.flatten(1), 0, out=cell.bias_hh.grad)
        torch.mul(of_new, gradient, out=by_recalled[:, 2])
        by_seen = by_recalled.flatten(1)
        cell.weight_ih.grad = product(by_seen.T, self._inputs, cell.weight_ih.grad)
        cell.bias_ih.grad = torch.sum(by_seen, 0, out=cell.bias_ih.grad)


@np.errstate(over="ignore")  # A gate that is shut divides by infinity.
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
    *,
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
