"""What every estimator is given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from dist_pg.estimators import episodes

if TYPE_CHECKING:
    from torch import Tensor

_TENSORS = "log_ratio", "reward", "value", "next_value", "terminated", "truncated"


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Tensors of one shape with time along the first axis, and the run's settings.

    In training they are `[N]`: the whole replay, with its segments end to end.
    """

    log_ratio: Tensor  # log pi - log mu: today's policy against the one that sampled
    reward: Tensor
    value: Tensor
    next_value: Tensor  # at a segment's end, the value of the observation that followed it
    terminated: Tensor
    truncated: Tensor
    gamma: float
    gae_lambda: float
    weight_cap: float
    trace_cap: float
    prefix_decay: float

    def __post_init__(self) -> None:
        shapes = {tuple(getattr(self, name).shape) for name in _TENSORS}
        if len(shapes) > 1:
            raise ValueError(f"All tensors must have one shape, [T, B]; got {sorted(shapes)}.")
        for name in ("gamma", "gae_lambda", "prefix_decay"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must lie between 0 and 1, got {getattr(self, name)}.")
        for name in ("weight_cap", "trace_cap"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, got {getattr(self, name)}.")

    @cached_property
    def last(self) -> Tensor:
        """True at the last step of each segment. No sum or product may reach past one."""
        return episodes.last_steps(self.terminated, self.truncated)

    def last_steps(self, count: int) -> Inputs:
        return replace(self, **{name: getattr(self, name)[-count:] for name in _TENSORS})
