"""What `train` and `resume` give back."""

import os
from dataclasses import dataclass

from dist_pg.storage.run_folder import Status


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
    diagnosis: str | None  # the likeliest cause, if it has ended no better than a random policy


# A run's folder, its MLflow run id, or what training it gave back.
RunReference = str | os.PathLike[str] | Result


def as_text(run: RunReference) -> str:
    return run.run_dir if isinstance(run, Result) else os.fspath(run)
