"""Statistics over seeds."""

from dataclasses import dataclass

import numpy as np

RESAMPLES = 2000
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
    """The interquartile mean, and its 95% percentile bootstrap interval."""
    runs = values.shape[-1]
    draws = np.random.default_rng(0).integers(runs, size=(RESAMPLES, runs))
    low, high = np.quantile(interquartile_mean(values[..., draws]), [0.025, 0.975], axis=-1)
    return interquartile_mean(values), low, high


def band(curves: list[tuple[np.ndarray, np.ndarray]]) -> Band:
    """Over the range that all the curves cover."""
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.linspace(min(start, end), end, _GRID_POINTS)
    return Band(grid, *with_interval(np.stack([np.interp(grid, x, y) for x, y in curves], -1)))
