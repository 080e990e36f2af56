"""A multilayer perceptron with its own backward pass."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dist_pg.policies.activations import ACTIVATIONS
from dist_pg.policies.kernels import product

CPU_ROWS = 512  # A long input goes through this many rows at a time, to stay in the cache.

# Tensors that the next call with the same dict overwrites. New ones would be cold in the cache.
Scratch = dict[tuple[str, int, int], Tensor]


class ForwardPass(NamedTuple):
    output: Tensor
    layer_inputs: list[Tensor]
    for_backward: list[Tensor]  # what each hidden layer's activation has kept


class Mlp(nn.Module):
    """At these sizes autograd's bookkeeping costs as much as the math, so `backward` skips it."""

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
        self._activation = ACTIVATIONS[activation]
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
                inputs = self._activation.function(torch.addmm(bias, inputs, weight))
            weight, bias = self.layers[-1]
            return torch.addmm(bias, inputs, weight)
        scratch: Scratch = {}
        parts = inputs.split(CPU_ROWS)
        return torch.cat([self.forward_by_hand(part, scratch).output for part in parts])

    def forward_by_hand(self, inputs: Tensor, scratch: Scratch) -> ForwardPass:
        """For `[N, inputs]`. Like `backward`, it needs autograd to be off."""
        layer_inputs, for_backward = [inputs], []
        for index, (weight, bias) in enumerate(self.layers[:-1]):
            slot = "output", index, inputs.shape[0]
            scratch[slot] = product(layer_inputs[-1], weight, scratch.get(slot))
            layer_inputs.append(self._activation.forward(scratch[slot], bias))
            for_backward.append(scratch[slot])
        weight, bias = self.layers[-1]
        return ForwardPass(product(layer_inputs[-1], weight).add_(bias), layer_inputs, for_backward)

    def backward(self, forward: ForwardPass, gradient: Tensor, scratch: Scratch) -> Tensor:
        """Overwrite each parameter's `grad`, given the gradient by the output. Call it once.

        Returns the gradient by the first layer's sums.
        """
        for index in reversed(range(len(self.layers))):
            weight, bias = self.layers[index]
            weight.grad = product(forward.layer_inputs[index].t(), gradient, weight.grad)
            bias.grad = torch.sum(gradient, 0, out=bias.grad)
            if index:
                slot = "gradient", index, gradient.shape[0]
                gradient = scratch[slot] = product(gradient, weight.t(), scratch.get(slot))
                self._activation.backward(gradient, forward.for_backward[index - 1])
        return gradient
