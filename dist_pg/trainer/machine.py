"""The process that a run finds itself in."""

import importlib.metadata
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch
from threadpoolctl import threadpool_limits

from dist_pg.version import __version__


def versions() -> dict[str, str]:
    """As MLflow tags. Physics changes between releases of MuJoCo, so results can too."""
    tags = {"version.python": platform.python_version(), "version.dist_pg": __version__}
    for package in ("gymnasium", "mlflow", "mujoco", "numpy", "ray", "torch"):
        for found in importlib.metadata.distributions(name=package):
            tags.setdefault(f"version.{package}", found.version)
    return tags


@contextmanager
def torch_for_learning(threads: int) -> Iterator[None]:
    """With this many CPU threads, and with autograd on, whatever mode the caller is in."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads, user_api="blas"), torch.inference_mode(False):
            yield
    finally:
        torch.set_num_threads(before)


def system_metrics() -> dict[str, float]:
    """Of the driver's machine, under the names that MLflow's UI shows on their own tab."""
    memory = psutil.virtual_memory()
    return {
        "system/cpu_utilization_percentage": psutil.cpu_percent(),
        "system/system_memory_usage_megabytes": (memory.total - memory.available) / 1e6,
        "system/driver_memory_megabytes": psutil.Process().memory_info().rss / 1e6,
    }


def seed_torch(seed: int, device_type: str) -> None:
    """dist_pg draws nothing from torch's global generators, but the user's code may."""
    torch.default_generator.manual_seed(seed)
    if device_type == "cuda":
        torch.cuda.manual_seed_all(seed)
