"""The three factors that scale the actor's learning rate: the schedule, the lag and the KL."""

import math
from numbers import Real

import numpy as np

from dist_pg.config import Config
from dist_pg.errors import InputError, in_user_code
from dist_pg.process import user_code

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
    if not target:
        return factor
    correction = (target / kl) ** _STEERING_EXPONENT if kl > 0 else _LARGEST_CORRECTION
    factor *= min(max(correction, 1 / _LARGEST_CORRECTION), _LARGEST_CORRECTION)
    lowest, highest = _KL_FACTOR_RANGE
    return min(max(factor, lowest), highest)
