"""Statistics over seeds."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

_GRID_POINTS = 100


@dataclass(frozen=True)
class Band:
    x: np.ndarray
    center: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Along the last axis, without the lowest and the highest quarter, rounded down."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(-1)


def with_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The interquartile mean, and its 95% interval by Yuen's method. One run has one of no width.

    Below four runs this is Student's interval. A bootstrap of three would cover only 75%.
    """
    center, runs = interquartile_mean(values), values.shape[-1]
    if runs == 1:
        return center, center, center
    ordered, cut = np.sort(values), runs // 4
    winsorized = ordered.clip(ordered[..., [cut]], ordered[..., [runs - cut - 1]])
    kept = runs - 2 * cut
    error = np.sqrt(runs * winsorized.var(-1) / (kept * (kept - 1)))
    reach = stats.t.ppf(0.975, kept - 1) * error
    return center, center - reach, center + reach


def band(curves: list[tuple[np.ndarray, np.ndarray]]) -> Band:
    """Over the range that all the curves cover."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(min(start, end), end, _GRID_POINTS)
    return Band(grid, *with_interval(np.stack([np.interp(grid, x, y) for x, y in curves], -1)))
