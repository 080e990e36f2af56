"""Arrays and operations for code without autograd, which is written once for every device.

On a CPU an `Array` is NumPy's view of a tensor: for a small network, torch's calls would cost a
third of a minibatch step. Elsewhere it is the tensor itself.

torch's CPU library, MKL, is tuned for Intel. There it beats NumPy's by a third, but on an AMD core
its tanh and its narrow products take several times as long.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any

# As in torch, an overflow shows only in the result.
quietly = np.errstate(all="ignore")

_IS_INTEL = "Intel" in torch.cpu.get_capabilities()["cpu_name"]
_TANH_EXPONENT = -2 / math.log(2)


def uses_numpy(tensor: Tensor) -> bool:
    return tensor.is_cpu


def as_array(tensor: Tensor) -> Array:
    """A view. `torch.as_tensor` is the way back."""
    return tensor.detach().numpy() if uses_numpy(tensor) else tensor.detach()


def gradient_of(parameter: Tensor) -> Array:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return as_array(parameter.grad)


def library(array: Array) -> Any:
    """For the functions that the two have in common."""
    return np if isinstance(array, np.ndarray) else torch


def rows_of(table: Array, rows: Tensor) -> Array:
    is_numpy = isinstance(table, np.ndarray)
    return table.take(rows.numpy(), 0) if is_numpy else table.index_select(0, rows)


def transposed(matrix: Array) -> Array:
    """With its rows contiguous, since both libraries vectorize only along the last axis."""
    is_numpy = isinstance(matrix, np.ndarray)
    return np.ascontiguousarray(matrix.T) if is_numpy else matrix.T.contiguous()


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    if not isinstance(left, np.ndarray):
        return torch.mm(left, right, out=out)
    if _IS_INTEL:
        into = None if out is None else torch.from_numpy(out)
        return torch.mm(torch.from_numpy(left), torch.from_numpy(right), out=into).numpy()
    # `dot` zeroes its output first, but `matmul` has no quick way for an outer product.
    return np.dot(left, right, out) if left.shape[1] == 1 else np.matmul(left, right, out)


def standing_product(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], object]:
    """For tensors that stay where they are, with nothing left to decide at each call."""
    if _IS_INTEL or not uses_numpy(left):
        return partial(torch.mm, left, right, out=out)
    return partial(np.dot, left.numpy(), right.numpy(), out.numpy())


def tanh_(values: Array) -> Array:
    if _IS_INTEL or not isinstance(values, np.ndarray):
        torch.as_tensor(values).tanh_()
        return values
    # tanh(x) = 2 / (1 + exp(-2x)) - 1, and the quickest exponential is torch's `exp2`.
    values *= _TANH_EXPONENT
    torch.from_numpy(values).exp2_()
    values += 1
    np.divide(2, values, out=values)
    values -= 1
    return values
