"""A multilayer perceptron with its own backward pass."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from dist_pg.policies.activations import ACTIVATIONS
from dist_pg.policies.kernels import Array, as_array, gradient_of, library, product, quietly

CPU_ROWS = 512  # A long input goes through this many rows at a time, to stay in the cache.

# Arrays that the next call with the same dict overwrites. New ones would be cold in the cache.
Scratch = dict[tuple[str, int, int], Array]


class Mlp(nn.Module):
    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        *,
        activation: str,
        input_gain: float,
        output_gain: float,
    ) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        gains = [math.sqrt(2)] * len(hidden) + [output_gain]
        if hidden:
            gains[0] *= input_gain
        self.weight, self.bias = nn.ParameterList(), nn.ParameterList()
        sizes = itertools.pairwise([inputs, *hidden, outputs])
        for (fan_in, fan_out), gain in zip(sizes, gains, strict=True):
            self.weight.append(torch.empty(fan_in, fan_out))
            self.bias.append(torch.zeros(fan_out))
            nn.init.orthogonal_(self.weight[-1]).data.mul_(gain)
        # A plain list, because looking a parameter up in a module takes a microsecond.
        self.layers = list(zip(self.weight, self.bias, strict=True))

    def forward(self, inputs: Tensor) -> Tensor:
        # An export would keep the number of rows that it saw here.
        is_traced = torch.is_grad_enabled() or torch.compiler.is_exporting()
        if is_traced or not inputs.is_cpu or len(inputs) <= CPU_ROWS:
            for weight, bias in self.layers[:-1]:
                inputs = self.activation.function(torch.addmm(bias, inputs, weight))
            weight, bias = self.layers[-1]
            return torch.addmm(bias, inputs, weight)
        return _in_parts(MlpByHand(self), inputs)


@quietly
def _in_parts(mlp: "MlpByHand", inputs: Tensor) -> Tensor:
    rows, scratch = as_array(inputs), Scratch()
    starts = range(0, len(rows), CPU_ROWS)
    outputs = [mlp.forward(rows[start : start + CPU_ROWS], scratch) for start in starts]
    return torch.as_tensor(library(rows).concatenate(outputs)).contiguous()


class MlpByHand:
    """At these sizes autograd's bookkeeping costs as much as the math, so this skips it.

    It holds views of the parameters, and serves for as long as those stay where they are.
    """

    def __init__(self, mlp: Mlp) -> None:
        self._parameters, self._activation = mlp.layers, mlp.activation
        self._layers = [(as_array(weight), as_array(bias)) for weight, bias in mlp.layers]

    def forward(self, inputs: Array, scratch: Scratch) -> Array:
        """For `[N, inputs]`. The output's columns are contiguous."""
        self._layer_inputs, self._kept = [inputs], []
        for index, (weight, bias) in enumerate(self._layers[:-1]):
            slot = "sums", index, inputs.shape[0]
            scratch[slot] = sums = product(self._layer_inputs[-1], weight, scratch.get(slot))
            sums += bias
            self._layer_inputs.append(self._activation.forward(sums))
            self._kept.append(sums)
        weight, bias = self._layers[-1]
        output = product(weight.T, self._layer_inputs[-1].T)
        output += bias[:, None]
        return output.T

    def backward(self, gradient: Array, scratch: Scratch) -> Array:
        """Overwrite each parameter's `grad`, given the gradient by the last output. Call it once.

        Returns the gradient by the first layer's sums.
        """
        rows = gradient.shape[0]
        if (slot := ("ones", 0, rows)) not in scratch:
            scratch[slot] = library(gradient).ones_like(gradient[:, :1]).T
        ones = scratch[slot]
        for index in reversed(range(len(self._layers))):
            by_weight, by_bias = self._gradients[index]
            product(self._layer_inputs[index].T, gradient, by_weight)
            product(ones, gradient, by_bias)
            if index:
                slot, weight = ("gradient", index, rows), self._layers[index][0]
                gradient = scratch[slot] = product(gradient, weight.T, scratch.get(slot))
                self._activation.backward(gradient, self._kept[index - 1])
        return gradient

    @cached_property
    def _gradients(self) -> list[tuple[Array, Array]]:
        return [(gradient_of(weight), gradient_of(bias)[None]) for weight, bias in self._parameters]
