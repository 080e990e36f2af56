"""A tanh network with its own backward pass."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Mlp(nn.Module):
    """At these sizes autograd's bookkeeping costs as much as the math, so `backward` skips it."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int, *, gain: float) -> None:
        super().__init__()
        sizes = itertools.pairwise([inputs, *hidden, outputs])
        self.weight, self.bias = nn.ParameterList(), nn.ParameterList()
        for index, (fan_in, fan_out) in enumerate(sizes):
            layer_gain = gain if index == len(hidden) else math.sqrt(2)
            self.weight.append(torch.empty(fan_in, fan_out))
            self.bias.append(torch.zeros(fan_out))
            nn.init.orthogonal_(self.weight[-1]).data.mul_(layer_gain)
        # A plain list, because looking a parameter up in a module takes a microsecond.
        self.layers = list(zip(self.weight, self.bias, strict=True))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activations(inputs)[-1]

    def activations(self, inputs: Tensor) -> list[Tensor]:
        """`[N, inputs]`, then each layer's output."""
        found = [inputs]
        for weight, bias in self.layers[:-1]:
            found.append(torch.addmm(bias, found[-1], weight).tanh_())
        weight, bias = self.layers[-1]
        return [*found, torch.addmm(bias, found[-1], weight)]

    def backward(self, activations: list[Tensor], gradient: Tensor) -> None:
        """Overwrite each parameter's `grad`, given the gradient with respect to the output."""
        for index in reversed(range(len(self.layers))):
            weight, bias = self.layers[index]
            torch.mm(activations[index].T, gradient, out=weight.grad)
            torch.sum(gradient, 0, out=bias.grad)
            if index:
                gradient = torch.ops.aten.tanh_backward(gradient @ weight.T, activations[index])
