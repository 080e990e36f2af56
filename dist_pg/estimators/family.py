"""The nine named estimators, each a choice of one weight and one return."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dist_pg.estimators import episodes, returns, weights

NAMES = (
    "reinforce",
    "reward-to-go",
    "gae",
    "trajectory",
    "causal-mc",
    "per-decision",
    "per-step",
    "vtrace",
    "causal",
)
WHOLE_RETURN = ("reinforce", "trajectory")  # every step is credited with G_0
REWARD_TO_GO = ("reward-to-go", "causal-mc")


@dataclass(frozen=True)
class Terms:
    """The factors of `C_t`, and what the critic should learn. All `[T, B]`."""

    log_weight: Tensor
    capped: Tensor  # where the cap changed the weight
    returns: Tensor
    value_target: Tensor


def coefficients(
    estimator: str,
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
    found = terms(
        estimator,
        log_ratio=log_ratio,
        reward=reward,
        value=value,
        next_value=next_value,
        terminated=terminated,
        truncated=truncated,
        gamma=gamma,
        gae_lambda=gae_lambda,
        weight_cap=weight_cap,
        trace_cap=trace_cap,
        prefix_decay=prefix_decay,
    )
    return found.log_weight.exp() * found.returns


@torch.no_grad()
def terms(
    estimator: str,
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
) -> Terms:
    """`coefficients` with its factors kept apart."""
    _check_shapes(log_ratio, reward, value, next_value, terminated, truncated)
    _check_settings(estimator, gamma, gae_lambda, weight_cap, trace_cap, prefix_decay)
    last = episodes.last_steps(terminated, truncated)
    if estimator in ("reinforce", "reward-to-go", "gae"):
        log_ratio = torch.zeros_like(log_ratio)
    if estimator == "per-decision":
        gae_lambda, weight_cap, trace_cap = 1.0, math.inf, math.inf

    match estimator:
        case "causal":
            uncapped, cap = weights.log_prefix(log_ratio, last, prefix_decay), weight_cap
        case "causal-mc" | "per-decision":
            uncapped, cap = weights.log_prefix(log_ratio, last, 1.0), weight_cap
        case "trajectory":
            uncapped, cap = weights.log_episode_product(log_ratio, last), math.inf
        case "per-step":
            uncapped, cap = log_ratio, weight_cap
        case "vtrace":
            uncapped, cap = log_ratio, trace_cap
        case _:
            uncapped, cap = log_ratio, math.inf

    if estimator in WHOLE_RETURN + REWARD_TO_GO:
        target = episodes.sum_to_end(reward.to(log_ratio.dtype), last, gamma)
        credit = episodes.at_start(target, last) if estimator in WHOLE_RETURN else target
    else:
        trace = log_ratio.exp().clamp(max=trace_cap)
        delta = returns.td_error(
            reward=reward, value=value, next_value=next_value, terminated=terminated, gamma=gamma
        )
        credit = returns.advantage(delta, trace=trace, last=last, decay=gamma * gae_lambda)
        target = value + trace * credit
    log_cap = math.log(cap)
    return Terms(uncapped.clamp(max=log_cap), uncapped > log_cap, credit, target)


def _check_shapes(*tensors: Tensor) -> None:
    shapes = {tuple(tensor.shape) for tensor in tensors}
    if len(shapes) > 1:
        raise ValueError(f"All tensors must have one shape, [T, B]; got {sorted(shapes)}.")


def _check_settings(
    estimator: str,
    gamma: float,
    gae_lambda: float,
    weight_cap: float,
    trace_cap: float,
    prefix_decay: float,
) -> None:
    if estimator not in NAMES:
        raise ValueError(f"Unknown estimator '{estimator}'; choose from {', '.join(NAMES)}.")
    fractions = {"gamma": gamma, "gae_lambda": gae_lambda, "prefix_decay": prefix_decay}
    for name, fraction in fractions.items():
        if not 0 <= fraction <= 1:
            raise ValueError(f"{name} must lie between 0 and 1, got {fraction}.")
    for name, cap in {"weight_cap": weight_cap, "trace_cap": trace_cap}.items():
        if not cap > 0:
            raise ValueError(f"{name} must be above 0, got {cap}.")
