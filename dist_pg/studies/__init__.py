"""Small experiments with exact answers, run on the estimators that training uses."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure

from dist_pg.errors import InputError, suggest
from dist_pg.studies import bias_variance, natural_gradient, reward_shift, weight_collapse
from dist_pg.studies.tables import Row

STUDIES: dict[str, Callable[[Figure, torch.Generator], list[Row]]] = {
    "reward-shift": reward_shift.run,
    "natural-gradient": natural_gradient.run,
    "bias-variance": bias_variance.run,
    "weight-collapse": weight_collapse.run,
}


@dataclass(frozen=True)
class Files:
    plot: str
    data: str


def run(name: str, folder: Path, seed: int) -> Files:
    if name not in STUDIES:
        choices = suggest(name, STUDIES) or f" Choose from {', '.join(STUDIES)}."
        raise InputError(f"Unknown study '{name}'.{choices}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    rows = STUDIES[name](figure, torch.Generator().manual_seed(seed))
    plot, data = folder.resolve() / f"{name}.png", folder.resolve() / f"{name}.csv"
    figure.savefig(plot, dpi=85)
    with data.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return Files(str(plot), str(data))
