"""The hidden layers' activations, each for autograd and for the hand-written passes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dist_pg.policies.kernels import biased_tanh_


class Activation(NamedTuple):
    function: Callable[[Tensor], Tensor]
    # `forward(product, bias)` gives the output, and leaves in `product` what `backward` needs:
    # the output itself, or for silu the sum that went in.
    forward: Callable[[Tensor, Tensor], Tensor]
    # `backward(gradient, product)` turns the output's gradient into the sum's. It overwrites both.
    backward: Callable[[Tensor, Tensor], Tensor]


def _tanh_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient.addcmul_(gradient, output.square_(), value=-1)


def _elu_forward(product: Tensor, bias: Tensor) -> Tensor:
    return functional.elu_(product.add_(bias))


def _elu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient.addcmul_(gradient, output.clamp_(max=0))


def _relu_forward(product: Tensor, bias: Tensor) -> Tensor:
    return product.add_(bias).relu_()


def _relu_backward(gradient: Tensor, output: Tensor) -> Tensor:
    return gradient.mul_(output.sign_())


def _silu_forward(product: Tensor, bias: Tensor) -> Tensor:
    return functional.silu(product.add_(bias))


def _silu_backward(gradient: Tensor, total: Tensor) -> Tensor:
    sigmoid = total.sigmoid()
    total.addcmul_(total, sigmoid, value=-1)
    return gradient.mul_(sigmoid.addcmul_(sigmoid, total))


ACTIVATIONS = {
    "tanh": Activation(torch.tanh_, biased_tanh_, _tanh_backward),
    "elu": Activation(functional.elu, _elu_forward, _elu_backward),
    "relu": Activation(functional.relu, _relu_forward, _relu_backward),
    "silu": Activation(functional.silu, _silu_forward, _silu_backward),
}
