"""How far a mean over episodes can be trusted."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

Interval = tuple[float, float]


def of_mean(values: Sequence[float]) -> Interval | None:
    """Student's, for 95%. One value has none."""
    from scipy.special import stdtrit  # `scipy.stats` takes most of a second to import.

    if len(values) < 2:
        return None
    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return fmean(values) - reach, fmean(values) + reach
