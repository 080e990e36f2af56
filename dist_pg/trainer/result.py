"""What `train` and `resume` give back."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from dist_pg.storage.run_folder import RunFolder, Status


@dataclass(frozen=True)
class Result:
    run_id: str | None
    run_dir: str
    status: Status
    env_steps: int
    updates: int
    return_mean: float | None
    steps_per_s: float | None
    lag_mean: float | None
    ess_mean: float | None
    worker_restarts: int
    device: str
    evaluation_return: float | None  # in the latest evaluation
    random_return: float | None
    diagnosis: str | None  # if it has ended no better than random actions, or needs its noise

    @cached_property
    def history(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each metric's steps and values, up to this result's step. It is read from `run_dir`."""
        points: dict[str, dict[float, float]] = {}
        for row in RunFolder(Path(self.run_dir)).read_metrics():
            for name in row.keys() - {"step"} if row["step"] <= self.env_steps else ():
                points.setdefault(name, {})[row["step"]] = row[name]
        curves = {name: sorted(points[name].items()) for name in sorted(points)}
        return {
            name: (np.array([step for step, _ in curve]), np.array([x for _, x in curve], float))
            for name, curve in curves.items()
        }


# A run's folder, its MLflow run id, or what training it gave back.
RunReference = str | os.PathLike[str] | Result


def as_text(run: RunReference) -> str:
    return run.run_dir if isinstance(run, Result) else os.fspath(run)
