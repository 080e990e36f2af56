"""The hidden layers' activations, each for autograd and for the hand-written passes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dist_pg.policies.kernels import Array, as_array, tanh_


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    # `forward(sums)` gives the output, and leaves in `sums` what `backward` needs: the output
    # itself, or for silu the sums as they were.
    forward: Callable[[Array], Array]
    # `backward(gradient, kept)` turns the output's gradient into the sums'. It overwrites both.
    backward: Callable[[Array, Array], object]


def _tanh_backward(gradient: Array, output: Array) -> None:
    output *= output
    output *= gradient
    gradient -= output


def _elu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient.addcmul_(gradient, output.clamp_(max=0))


def _relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient.mul_(output.sign_())


def _silu_backward(gradient: Tensor, sums: Tensor) -> Tensor:
    sigmoid = sums.sigmoid()
    sums.addcmul_(sums, sigmoid, value=-1)
    return gradient.mul_(sigmoid.addcmul_(sigmoid, sums))


def _in_torch(function: Callable[..., Tensor]) -> Callable[..., Array]:
    return lambda *arrays: as_array(function(*map(torch.as_tensor, arrays)))


ACTIVATIONS = {
    "tanh": Activation(torch.tanh_, tanh_, _tanh_backward),
    "elu": Activation(functional.elu, _in_torch(functional.elu_), _in_torch(_elu_backward)),
    "relu": Activation(functional.relu, _in_torch(torch.relu_), _in_torch(_relu_backward)),
    "silu": Activation(functional.silu, _in_torch(functional.silu), _in_torch(_silu_backward)),
}
