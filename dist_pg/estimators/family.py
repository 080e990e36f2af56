"""Applying an estimator: a row of the table, or a function of the user's own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dist_pg.estimators.inputs import Inputs
from dist_pg.estimators.table import ESTIMATORS

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The factors of `C_t`, and what the critic should learn. All have the inputs' shape."""

    log_weight: Tensor
    returns: Tensor
    value_target: Tensor
    capped: Tensor | None = None  # where a cap changed the weight; only for the metrics


def terms(estimator: str | Callable[[Inputs], Terms], inputs: Inputs) -> Terms:
    """An estimator's weight and return, kept apart."""
    if callable(estimator):
        return _checked(estimator(inputs), inputs)
    if estimator not in ESTIMATORS:
        raise ValueError(f"Unknown estimator '{estimator}'; choose from {', '.join(ESTIMATORS)}.")
    row = ESTIMATORS[estimator]
    uncapped, credit = row.weight(inputs), row.credit(inputs)
    log_cap = math.log(getattr(inputs, row.cap)) if row.cap else math.inf
    return Terms(
        log_weight=uncapped.clamp(max=log_cap),
        returns=credit.returns,
        value_target=credit.value_target,
        capped=uncapped > log_cap,
    )


def coefficients(
    estimator: str | Callable[[Inputs], Terms],
    *,
    log_ratio: Tensor,
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
    weight_cap: float,
    trace_cap: float,
    prefix_decay: float,
) -> Tensor:
    """`C_t`, the constant that multiplies `grad log pi(a_t | o_t)`: `[T, B]` in and out.

    `log_ratio` is `log pi - log mu`. After a time limit, `next_value` is the value of that
    episode's final observation. Monte Carlo estimators ignore both kinds of value.
    """
    inputs = Inputs(
        log_ratio=log_ratio.detach(),
        reward=reward.detach(),
        value=value.detach(),
        next_value=next_value.detach(),
        terminated=terminated,
        truncated=truncated,
        gamma=gamma,
        gae_lambda=gae_lambda,
        weight_cap=weight_cap,
        trace_cap=trace_cap,
        prefix_decay=prefix_decay,
    )
    found = terms(estimator, inputs)
    return found.log_weight.exp() * found.returns


def _checked(found: object, inputs: Inputs) -> Terms:
    """A tensor of another shape would broadcast, and train on nonsense without an error."""
    if not isinstance(found, Terms):
        raise TypeError(
            f"An estimator should return dist_pg.estimators.Terms, not {type(found).__name__}."
        )
    shape, tensors = tuple(inputs.reward.shape), {}
    optional = [] if found.capped is None else ["capped"]
    for name in ("log_weight", "returns", "value_target", *optional):
        tensor = getattr(found, name)
        if not hasattr(tensor, "detach") or tensor.shape != shape:
            given = tuple(tensor.shape) if hasattr(tensor, "detach") else type(tensor).__name__
            raise ValueError(f"Terms.{name} should be a tensor of shape {shape}, not {given}.")
        like = inputs.log_ratio.device if name == "capped" else inputs.log_ratio
        tensors[name] = tensor.detach().to(like)
    return dataclasses.replace(found, **tensors)
