"""A run's importance weights against timestep and against lag."""

from pathlib import Path

import numpy as np

_MIN_SAMPLES = 20
_LABELS = {"timestep": "steps since the prefix began", "lag": "lag, in updates"}


def draw_weights(profile: dict[str, np.ndarray], path: Path) -> None:
    """A row of the profile has a count, a sum of weights and a sum of their squares."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.5), layout="constrained")
    for axes, (name, label) in zip(figure.subplots(1, 2), _LABELS.items(), strict=True):
        sums = profile[name]
        keys = np.flatnonzero((sums[:, 0] >= _MIN_SAMPLES) & (sums[:, 2] > 0))
        count, total, squares = sums[keys].T
        mean = total / count
        spread = np.sqrt(np.maximum(squares / count - mean**2, 0))
        axes.plot(keys, mean, ".-", label="mean weight, and its std")
        axes.fill_between(keys, mean - spread, mean + spread, alpha=0.2)
        axes.plot(keys, total**2 / (count * squares), ".-", label="ESS")
        axes.set(xlabel=label, ylim=(0, None))
        axes.grid(alpha=0.3)
    axes.legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
