"""A Ray of the run's own: on loopback alone, with few processes, and gone without a trace."""

import logging
import os
import re
import secrets
import shutil
import site
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants

from dist_pg.distributed import quick_start
from dist_pg.errors import TrainingError
from dist_pg.process.variables import environment, replaced

# Ray sends a value with its call up to this size, and else through the object store. Its default of
# 100 KB leaves out most batches, and storing them can cost the raylet a seventh of a core.
INLINE_BYTES = 1_000_000
QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_START_TRIES = 3
# What `sealed` changes for Ray's processes, and libraries in this one must not see.
_OWN_VARIABLES = "HOME", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
_RAY_SETTINGS = {
    "RAY_max_direct_call_object_size": str(INLINE_BYTES),
    "RAY_enable_metrics_collection": "0",  # No agent would take them.
    # Workers start with Ray, not with its first driver, and import while that is busy with torch.
    "RAY_enable_worker_prestart": "1",
    "RAY_preload_python_modules": "gymnasium,mujoco,pydantic.main",
}
# One per process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex(32)

log = logging.getLogger(__name__)


def start(cpus: int, gpus: int, leftovers: ExitStack, meanwhile: Callable[[], object]) -> None:
    """`meanwhile` is called while Ray's processes start. Close `leftovers` after Ray's end."""
    own = {name: os.environ.get(name) for name in _OWN_VARIABLES}
    home = Path(leftovers.enter_context(tempfile.TemporaryDirectory()))
    options = {"num_cpus": cpus, "num_gpus": gpus, "include_dashboard": False, **QUIET}

    def work() -> None:
        with environment(own):
            meanwhile()

    with (
        sealed(home),
        environment(_RAY_SETTINGS),
        quick_start.without_unused_services(),
        quick_start.instead_of_waiting(work),
    ):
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
    with replaced(ray_constants, "ENABLE_RAY_CLUSTER", False), environment(variables):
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
