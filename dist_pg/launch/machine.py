"""The process that a run finds itself in."""

import importlib.metadata
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


def versions() -> dict[str, str]:
    """As MLflow tags. Physics changes between releases of MuJoCo, so results can too."""
    tags = {"version.python": platform.python_version()}
    for package in ("dist_pg", "gymnasium", "mlflow", "mujoco", "numpy", "ray", "torch"):
        for found in importlib.metadata.distributions(name=package):
            tags.setdefault(f"version.{package}", found.version)
    return tags


@contextmanager
def cpu_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(before)
