"""A tanh network with its own backward pass."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dist_pg.policies.kernels import biased_tanh_, product

CPU_ROWS = 512  # at a time, so that the activations stay in the cache
_tanh_backward = torch.ops.aten.tanh_backward.grad_input

# Tensors that the next call with the same dict overwrites. New ones would be cold in the cache.
Scratch = dict[tuple[str, int, int], Tensor]


class Mlp(nn.Module):
    """At these sizes autograd's bookkeeping costs as much as the math, so `backward` skips it."""

    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, *, gain: float, input_gain: float
    ) -> None:
        super().__init__()
        sizes = itertools.pairwise([inputs, *hidden, outputs])
        gains = [math.sqrt(2) * (1 if index else input_gain) for index in range(len(hidden))]
        self.weight, self.bias = nn.ParameterList(), nn.ParameterList()
        for (fan_in, fan_out), layer_gain in zip(sizes, [*gains, gain], strict=True):
            self.weight.append(torch.empty(fan_in, fan_out))
            self.bias.append(torch.zeros(fan_out))
            nn.init.orthogonal_(self.weight[-1]).data.mul_(layer_gain)
        # A plain list, because looking a parameter up in a module takes a microsecond.
        self.layers = list(zip(self.weight, self.bias, strict=True))

    def forward(self, inputs: Tensor) -> Tensor:
        # An export would keep the number of rows that it saw here.
        is_traced = torch.is_grad_enabled() or torch.compiler.is_exporting()
        if is_traced or not inputs.is_cpu or len(inputs) <= CPU_ROWS:
            for weight, bias in self.layers[:-1]:
                inputs = torch.addmm(bias, inputs, weight).tanh_()
            weight, bias = self.layers[-1]
            return torch.addmm(bias, inputs, weight)
        scratch: Scratch = {}
        return torch.cat([self.activations(part, scratch)[-1] for part in inputs.split(CPU_ROWS)])

    def activations(self, inputs: Tensor, scratch: Scratch) -> list[Tensor]:
        """`[N, inputs]`, then each layer's output. Like `backward`, it needs autograd off."""
        found = [inputs]
        for index, (weight, bias) in enumerate(self.layers[:-1]):
            slot = "output", index, inputs.shape[0]
            scratch[slot] = product(found[-1], weight, scratch.get(slot))
            found.append(biased_tanh_(scratch[slot], bias))
        weight, bias = self.layers[-1]
        return [*found, product(found[-1], weight).add_(bias)]

    def backward(self, activations: list[Tensor], gradient: Tensor, scratch: Scratch) -> None:
        """Overwrite each parameter's `grad`, given the gradient with respect to the output."""
        for index in reversed(range(len(self.layers))):
            weight, bias = self.layers[index]
            product(activations[index].t(), gradient, weight.grad)
            torch.sum(gradient, 0, out=bias.grad)
            if index:
                slot = "gradient", index, gradient.shape[0]
                gradient = scratch[slot] = product(gradient, weight.t(), scratch.get(slot))
                _tanh_backward(gradient, activations[index], grad_input=gradient)
