"""A tanh network with its own backward pass."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

CPU_ROWS = 512  # at a time, so that the activations stay in the cache
_tanh_backward = torch.ops.aten.tanh_backward.grad_input

# Tensors that the next call with the same dict overwrites. New ones would be cold in the cache.
Scratch = dict[tuple[str, int, int], Tensor]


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
        if torch.is_grad_enabled() or not inputs.is_cpu or len(inputs) <= CPU_ROWS:
            return self.activations(inputs, {})[-1]
        scratch: Scratch = {}
        return torch.cat([self.activations(part, scratch)[-1] for part in inputs.split(CPU_ROWS)])

    def activations(self, inputs: Tensor, scratch: Scratch) -> list[Tensor]:
        """`[N, inputs]`, then each layer's output."""
        found = [inputs]
        for index, (weight, bias) in enumerate(self.layers[:-1]):
            slot = "output", index, inputs.shape[0]
            scratch[slot] = torch.addmm(bias, found[-1], weight, out=scratch.get(slot))
            found.append(scratch[slot].tanh_())
        weight, bias = self.layers[-1]
        return [*found, torch.addmm(bias, found[-1], weight)]

    def backward(self, activations: list[Tensor], gradient: Tensor, scratch: Scratch) -> None:
        """Overwrite each parameter's `grad`, given the gradient with respect to the output."""
        for index in reversed(range(len(self.layers))):
            weight, bias = self.layers[index]
            torch.mm(activations[index].t(), gradient, out=weight.grad)
            torch.sum(gradient, 0, out=bias.grad)
            if index:
                slot = "gradient", index, gradient.shape[0]
                gradient = scratch[slot] = torch.mm(gradient, weight.t(), out=scratch.get(slot))
                _tanh_backward(gradient, activations[index], grad_input=gradient)
