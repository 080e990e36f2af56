"""Baselines estimated from the batch that they are used on.

A baseline that depends on the sample's own actions adds bias, so each sample's baseline
comes from the other *groups* only. A group is an episode, or any set of whole episodes
that is independent of the rest. With no other group to ask, the baseline is 0.
"""

import torch
from torch import Tensor


def mean_of_others(value: Tensor, *, key: Tensor, group: Tensor) -> Tensor:
    """For each sample, the mean value of the samples that have its key but another group."""
    cell = key * (group.max() + 1) + group
    exact, one = value.double(), torch.ones_like(value, dtype=torch.double)
    total = _sum_by(key, exact) - _sum_by(cell, exact)
    count = _sum_by(key, one) - _sum_by(cell, one)
    return (total / count).where(count > 0, 0).to(value.dtype)


def optimally_baselined(estimate: Tensor, score: Tensor, *, group: Tensor) -> Tensor:
    """`X - b * g` for each episode, with the constant `b` of least variance for each parameter.

    `estimate` is `X = sum_t w_t R_t grad log pi_t` and `score` is `g = sum_t w_t grad log pi_t`,
    both `[episodes, parameters]`. Then `b = E[X g] / E[g^2]`, which is `E[g^2 R] / E[g^2]`
    when all of an episode's steps share one return.
    """
    product, square = estimate.double() * score, score.double().square()
    numerator = product.sum(0) - _sum_by(group, product)
    denominator = square.sum(0) - _sum_by(group, square)
    # Below this share, what the subtraction leaves is rounding and not the other groups.
    informed = denominator > 1e-12 * square.sum(0)
    return estimate - (numerator / denominator).where(informed, 0).to(score.dtype) * score


def _sum_by(key: Tensor, value: Tensor) -> Tensor:
    """For each row, the sum of the rows that share its key."""
    keys, index = key.unique(return_inverse=True)
    return value.new_zeros(len(keys), *value.shape[1:]).index_add_(0, index, value)[index]
