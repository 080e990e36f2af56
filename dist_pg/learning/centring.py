"""Keeping the critic's level where the rewards put it, so that its network learns only the rest.

By bootstrapping, a level would take as many updates to settle as the horizon has traces.
"""

from dataclasses import replace

import torch
from torch import Tensor

from dist_pg.estimators import returns
from dist_pg.estimators.inputs import Inputs
from dist_pg.experience.batch import Batch
from dist_pg.policies.value_level import ValueLevel

_SHARE_TAKEN_OVER = 0.1


def follow(level: ValueLevel, given: Inputs, batch: Batch[Tensor], *, is_weighted: bool) -> Inputs:
    """Move the level, and the values in `given` with it. Steps count as in the critic's targets."""
    weight = (given.log_ratio * is_weighted).exp().clamp(max=given.trace_cap)
    given, more = centred(given, steady_values(level, batch), weight)
    level.reward += more
    return given


def steady_values(level: ValueLevel, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
    """Before and after each step, the level that a reward of 1 has."""
    after = batch.age + 1
    going_on = level.going_on(after, batch.truncated)
    return level.steps_ahead(batch.age), level.steps_ahead(after) * going_on


def centred(given: Inputs, steady: tuple[Tensor, Tensor], weight: Tensor) -> tuple[Inputs, Tensor]:
    """With that multiple of `steady` added to the values which makes the weighted mean TD error 0;
    and the multiple."""

    def mean_error(reward: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
        error = returns.td_error(
            reward=reward,
            value=value.double(),
            next_value=next_value.double(),
            terminated=given.terminated,
            gamma=given.gamma,
        )
        return (weight * error).mean()

    slope = mean_error(torch.zeros_like(given.reward), *steady)
    multiple = (mean_error(given.reward, given.value, given.next_value) / -slope).where(
        slope < 0, 0
    )
    value, next_value = (
        (own + multiple * added).to(own.dtype)
        for own, added in zip((given.value, given.next_value), steady, strict=True)
    )
    return replace(given, value=value, next_value=next_value), multiple


def take_over(level: ValueLevel, targets: Tensor, age: Tensor) -> None:
    """Move to the level some of what the network has of its shape. Nothing else decides how the two
    share it, so they would drift apart."""
    steps = level.steps_ahead(age)
    multiple = (targets - level(age)) @ steps / (steps @ steps)
    level.reward += _SHARE_TAKEN_OVER * multiple.nan_to_num(0)
