"""Linear recurrences along the first axis, in log2(T) array operations instead of T.

Each round joins every step's span with the span beside it, so the spans double.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def scan_back(term: Tensor, carry: Tensor) -> Tensor:
    """`x_t = term_t + carry_t * x_{t+1}`, with `x = 0` after the last step."""
    total, carry, cut = term.clone(), carry.clone(), carry == 0
    for span in _spans(len(term)):
        if _all_on_a_cpu(cut[:-span]):
            break
        # Masked, because 0 * inf would carry one episode's overflow into its neighbour.
        total[:-span] += (carry[:-span] * total[span:]).masked_fill_(cut[:-span], 0)
        carry[:-span] = carry[:-span] * carry[span:]
        cut[:-span] = cut[:-span] | cut[span:]
    return total


def scan_forward(term: Tensor, carry: Tensor) -> Tensor:
    """`x_t = term_t + carry_t * x_{t-1}`, with `x = 0` before the first step."""
    return scan_back(term.flip(0), carry.flip(0)).flip(0)


def log_scan_forward(log_term: Tensor, log_carry: Tensor) -> Tensor:
    """The logarithm of `scan_forward`, for products too large or too small to hold."""
    total, carry = log_term.clone(), log_carry.clone()
    for span in _spans(len(log_term)):
        if _all_on_a_cpu(carry[span:].isneginf()):
            break
        total[span:] = total[span:].logaddexp(carry[span:] + total[:-span])
        carry[span:] = carry[span:] + carry[:-span]
    return total


def log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


def _spans(length: int) -> list[int]:
    return [1 << doublings for doublings in range(max(length - 1, 0).bit_length())]


def _all_on_a_cpu(is_cut: Tensor) -> bool:
    """Once all spans are cut, further rounds change nothing. A GPU would have to be waited for."""
    return is_cut.is_cpu and bool(is_cut.numpy().all())
