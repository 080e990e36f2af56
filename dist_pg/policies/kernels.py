"""The two operations on which a small network spends its time, for code without autograd.

torch's CPU library, MKL, is tuned for Intel. There it beats NumPy's by a third, but on an AMD core
its tanh and its narrow products take several times as long.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

_MINUS_ONE = torch.tensor(-1.0)
_IS_INTEL = "Intel" in torch.cpu.get_capabilities()["cpu_name"]


def product(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    if not avoids_mkl(left):
        return torch.mm(left, right, out=out)
    out = left.new_empty(left.shape[0], right.shape[1]) if out is None else out
    # `dot` zeroes its output first, but `matmul` has no quick way for an outer product.
    multiply = np.dot if left.shape[1] == 1 else np.matmul
    multiply(left.numpy(), right.numpy(), out=out.numpy())
    return out


def standing_product(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
    """`product`, for tensors that stay where they are. A small one takes a third less time."""
    if not avoids_mkl(left):
        return partial(torch.mm, left, right, out=out)
    return partial(np.dot, left.numpy(), right.numpy(), out.numpy())


def biased_tanh_(tensor: Tensor, bias: Tensor) -> Tensor:
    if not avoids_mkl(tensor):
        return tensor.add_(bias).tanh_()
    # tanh(x) = 2 sigmoid(2x) - 1
    torch.add(bias + bias, tensor, alpha=2, out=tensor).sigmoid_()
    return torch.add(_MINUS_ONE, tensor, alpha=2, out=tensor)


def avoids_mkl(tensor: Tensor) -> bool:
    return not _IS_INTEL and tensor.is_cpu
