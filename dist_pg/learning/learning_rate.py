"""The three factors that scale the actor's learning rate: the schedule, the lag and the KL."""

import math
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.config.settings import MANY_ENTRIES, MINIBATCH_RULES
from dist_pg.errors import InputError, in_user_code
from dist_pg.learning.counters import Counters
from dist_pg.process import user_code

AUTO_KL = 0.029  # for each update, before the schedule and the lag lower it
CAUTIOUS_KL_PER_ENTRY, _CAUTIOUS_KL_RANGE = 0.002, (0.008, 0.08)
# A body with many entries has so much to learn that caution would use its budget up.
_KL_PER_FURTHER_ENTRY = 0.01
_ENCODERS_KL_FACTOR = 3  # Its rate is never raised, and the target only guards against leaps.
# The KL of an update grows with the square of the learning rate, so an exponent of 1/2 would
# correct the whole error at once. Half of that leaves out most of the measurement's noise.
_STEERING_EXPONENT = 0.25
_LARGEST_CORRECTION = 1.5
_KL_FACTOR_RANGE = 0.01, 10.0


def scheduled(config: Config, env_steps: int) -> float:
    """The share of their set values that the learning rates and the KL targets have now."""
    schedule, progress = config.learner.schedule, min(env_steps / config.steps, 1.0)
    if schedule == "linear":
        return 1 - progress
    if schedule == "constant":
        return 1.0
    function = user_code.load_function(schedule, "learner.schedule")
    with in_user_code():
        share = function(progress)
    share = share.item() if hasattr(share, "item") else share
    if not (isinstance(share, Real) and 0 <= float(share) < math.inf):
        raise InputError(
            f"learner.schedule should return a number of 0 or more, but at {progress:.3g} "
            f"it gave {share!r}."
        )
    return float(share)


def lag_factor(fresh_lags: np.ndarray, config: Config) -> float:
    """Shortens the actor's steps where many are taken before any batch shows their effect.

    Their noise adds up like a random walk, hence the square root.
    """
    return float(1 + max(fresh_lags.mean(), 0) / config.learner.lag_tolerance) ** -0.5


def next_kl_factor(factor: float, *, kl: float, target: float) -> float:
    """The factor for the next update, given the KL that the last one had under `factor`."""
    correction = (target / kl) ** _STEERING_EXPONENT if kl > 0 else _LARGEST_CORRECTION
    factor *= min(max(correction, 1 / _LARGEST_CORRECTION), _LARGEST_CORRECTION)
    lowest, highest = _KL_FACTOR_RANGE
    return min(max(factor, lowest), highest)


def auto_kl(entries: int, caution: float, *, has_encoder: bool) -> float:
    """For an action of so many entries. `caution` is from 0 to 1."""
    lowest, highest = _CAUTIOUS_KL_RANGE
    further = _KL_PER_FURTHER_ENTRY * max(entries - MANY_ENTRIES, 0)
    cautious = min(max(CAUTIOUS_KL_PER_ENTRY * entries + further, lowest), highest)
    return (AUTO_KL + caution * (cautious - AUTO_KL)) * (_ENCODERS_KL_FACTOR if has_encoder else 1)


def caution(reward: Tensor, fragility: float, config: Config) -> float:
    """Where a policy is paid for staying up and can fall, one bad update undoes many good ones
    before any episode shows it. In self-play, long steps overshoot what the opponent will do."""
    if config.learner.slow_policy:
        return 1.0
    mean, square = torch.stack(
        [reward.mean(dtype=torch.float64), reward.double().square().mean()]
    ).tolist()
    steady_share = max(mean, 0) ** 2 / square if square else 0.0
    return fragility * min(2 * steady_share, 1)


class KlSteering(Counters):
    """It acts under `learner.target_kl`, and while `lr` is `auto`."""

    kl_factor: float = 1.0

    def __init__(self, *, is_plain_mlp: bool) -> None:
        # Where the KL stays low, the rate rises to its cap. That would kill a CNN's units.
        self._most_on_auto = 10.0 if is_plain_mlp else 1.0
        self._target = self._most = 0.0

    def factor(self, config: Config, schedule: float, lag_factor: float, on_auto: float) -> float:
        """For this update's learning rate. `on_auto` is the KL that `lr: auto` seeks."""
        target, self._most = config.learner.target_kl, math.inf
        if not target or "learner.target_kl" in config.on_auto:
            is_steered = "lr" in config.on_auto and config.update in MINIBATCH_RULES
            target, self._most = is_steered * (target or on_auto) * lag_factor, self._most_on_auto
        # A batch that has grown stands for several updates.
        self._target = target * schedule * config.fresh_steps / config.sampling.fresh_steps
        return min(self.kl_factor, self._most) if target else 1.0

    def follow(self, kl: float) -> None:
        if self._target:
            factor = next_kl_factor(self.kl_factor, kl=kl, target=self._target)
            self.kl_factor = min(factor, self._most)
