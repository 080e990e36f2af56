"""A Ray of the run's own: on loopback alone, with few processes, and gone without a trace."""

import logging
import os
import re
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services
from ray._private.node import Node

from dist_pg.caller_state import environment
from dist_pg.distributed import idle_agent
from dist_pg.errors import TrainingError

# Ray sends a value with its call up to this size, and else through the object store. Its default of
# 100 KB leaves out most batches, and storing them can cost the raylet a seventh of a core.
INLINE_BYTES = 1_000_000
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_START_TRIES = 3
# `ray.init` has no switch for these. They report usage, scale nodes and forward logs.
_UNUSED_SERVICES = "start_api_server", "start_monitor", "start_log_monitor"
_AGENTS = ray_constants.PROCESS_TYPE_DASHBOARD_AGENT, ray_constants.PROCESS_TYPE_RUNTIME_ENV_AGENT
_RAY_SETTINGS = {
    "RAY_max_direct_call_object_size": str(INLINE_BYTES),
    "RAY_enable_metrics_collection": "0",  # No agent would take them.
    # Workers import these while the driver is still busy with torch.
    "RAY_preload_python_modules": "gymnasium,mujoco,pydantic.main",
}
# One per process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex(32)

log = logging.getLogger(__name__)


def start(cpus: int, gpus: int, leftovers: ExitStack) -> None:
    """Close `leftovers` once Ray has been shut down."""
    home = Path(leftovers.enter_context(tempfile.TemporaryDirectory()))
    options = {"num_cpus": cpus, "num_gpus": gpus, "include_dashboard": False, **QUIET}
    with sealed(home), environment(_RAY_SETTINGS), _without_unused_services():
        for _ in range(_START_TRIES):
            try:
                context: Any = ray.init("local", **options)
            except Exception as error:  # Ray's waits are fixed, and its errors have no type.
                if not re.search("timed out|timeout", str(error), re.IGNORECASE):
                    raise
                _end_ray_processes()
                log.warning("Ray has not started in time; trying again.")
            else:
                leftovers.callback(_remove_session, Path(context.address_info["session_dir"]))
                return
    raise TrainingError("Ray does not start. Is the machine overloaded? workers: 0 needs no Ray.")


@contextmanager
def sealed(home: Path) -> Iterator[None]:
    """Ray processes that start within this use loopback only, with a token of their own."""
    # A new head asks cloud metadata addresses where it is, even with usage statistics off,
    # unless its home holds this file. It must not go into the user's real home.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # for its "opted out" report
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # Without this, Ray finds its address by asking for a route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # This process read that variable when it imported Ray.
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with environment(variables):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _without_unused_services() -> Iterator[None]:
    python_for = services._build_python_executable_command_memory_profileable

    def idle_if_an_agent(component: str, *arguments: Any, **options: Any) -> list[str]:
        stand_in = [sys.executable, "-I", "-S", idle_agent.__file__, component]
        python = python_for(component, *arguments, **options)
        return [*stand_in, *python] if component in _AGENTS else python

    changes: list[tuple[object, str, object]] = [
        (services, python_for.__name__, idle_if_an_agent),
        *((Node, name, lambda *arguments, **options: None) for name in _UNUSED_SERVICES),
    ]
    with ExitStack() as undo:
        for owner, name, replacement in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        yield


def _end_ray_processes() -> None:
    """A start that fails leaves its processes to this one's exit, and no handle to them."""
    ray.shutdown()
    rays_folder = str(Path(ray.__file__).parent)
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(part.startswith(rays_folder) for part in child.cmdline()[:3]):
                for process in [child, *child.children(recursive=True)]:
                    process.kill()


def _remove_session(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if (latest := folder.with_name("session_latest")).is_symlink() and not latest.exists():
        latest.unlink(missing_ok=True)
