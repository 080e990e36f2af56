"""`study`: one small experiment's plot and data."""

import csv
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.figure import Figure

from dist_pg.errors import InputError, suggest
from dist_pg.storage.files import unused
from dist_pg.studies import STUDIES
from dist_pg.trainer import machine


@dataclass(frozen=True)
class Files:
    plot: str
    data: str


def study(name: str, folder: Path, seed: int) -> Files:
    if name not in STUDIES:
        choices = suggest(name, STUDIES) or f" Choose from {', '.join(STUDIES)}."
        raise InputError(f"Unknown study '{name}'.{choices}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    with machine.torch_for_learning(threads=1):  # At these sizes, more threads only wait.
        rows = STUDIES[name](figure, torch.Generator().manual_seed(seed))
    plot = unused(folder.resolve() / f"{name}.png")
    data = unused(plot.with_suffix(".csv"))
    figure.savefig(plot, dpi=85)
    with data.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return Files(str(plot), str(data))
