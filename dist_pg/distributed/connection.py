"""Joining a Ray cluster, or starting an embedded one that talks to nothing but loopback."""

import logging
import os
import secrets
import site
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray
from ray._private import ray_constants

from dist_pg import interrupts

# One per process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex(32)


@dataclass(frozen=True)
class Connection:
    embedded: bool
    worker_variables: dict[str, str]  # to set in each worker's environment


@contextmanager
def connect(workers: int) -> Iterator[Connection]:
    """The caller's own Ray if it has started one, else `RAY_ADDRESS`, else an embedded one."""
    if ray.is_initialized():
        yield Connection(embedded=False, worker_variables={})
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.callback(_shut_down)
        # Also puts back the SIGTERM handler that ray.init replaces.
        with interrupts.deferred(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if address == "local":
                _start_embedded(workers, Path(stack.enter_context(tempfile.TemporaryDirectory())))
                connection = Connection(True, worker_variables={"HOME": str(Path.home())})
            else:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
                connection = Connection(False, worker_variables={})
        yield connection


def _start_embedded(workers: int, home: Path) -> None:
    # A new head asks cloud metadata addresses where it is, even with usage statistics off,
    # unless its home holds this file. It must not go into the user's real home.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # Keeps Ray's processes on loopback; otherwise they look for a route to a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    with _environment(variables), _on_loopback():
        ray.init(
            "local",
            num_cpus=workers,
            num_gpus=0,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def _shut_down() -> None:
    with interrupts.deferred():
        ray.shutdown(wait_for_processes=True)


@contextmanager
def _on_loopback() -> Iterator[None]:
    """What RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 would have done, had Ray not been imported yet."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
