"""A Ray of the run's own: on loopback alone, with a token, and gone without a trace.

Its head is a process of its own, `head.py`. Ray reads the variable that keeps it on loopback only
as it is imported, which the caller may have done already, and it needs another home folder. This
way the head also starts while the run imports torch.
"""

import importlib
import json
import logging
import os
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

from dist_pg.distributed.address import has_cluster
from dist_pg.errors import TrainingError
from dist_pg.process.variables import environment
from dist_pg.version import series

# Ray sends a value with its call up to this size, and else through the object store. Its default of
# 100 KB leaves out most batches, and storing them can cost the raylet a seventh of a core.
INLINE_BYTES = 1_000_000
_START_TRIES = 3
_TOKENS_BY_DEFAULT = 2, 61  # from this Ray on, as it is imported
_SHORT = "/tmp" if os.name == "posix" else None
# One per process, because Ray caches the first token that it reads.
_TOKEN = secrets.token_hex(32)
_HEAD_SETTINGS = {
    # Workers reserve no GPU here. Before 2.56, Ray would then hide the machine's from them.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # Workers start with Ray, not with its first driver, and import while that is busy with torch.
    "RAY_enable_worker_prestart": "1",
    "RAY_preload_python_modules": "gymnasium,mujoco,pydantic.main",
}
HEAD = [sys.executable, "-P", str(Path(__file__).with_name("head.py"))]

log = logging.getLogger(__name__)
_has_asked_for_tokens = False


def driver_variables() -> dict[str, str]:
    """What a process needs while it joins an embedded Ray."""
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_max_direct_call_object_size": str(INLINE_BYTES),
        "RAY_enable_metrics_collection": "0",
    }


def import_ray() -> None:
    """Call it before anything else imports Ray, which reads `RAY_AUTH_MODE` only then."""
    global _has_asked_for_tokens
    is_own = not has_cluster()
    _has_asked_for_tokens |= is_own and "ray" not in sys.modules
    with environment(driver_variables() if is_own else {}):
        importlib.import_module("ray")


def was_imported_without_tokens() -> bool:
    """Such a Ray would try to join for minutes, and then name no cause."""
    is_asked = _has_asked_for_tokens or os.environ.get("RAY_AUTH_MODE") == "token"
    return series(sys.modules["ray"].__version__) < _TOKENS_BY_DEFAULT and not is_asked


def sealing_variables(home: Path) -> dict[str, str]:
    """A Ray that is imported under these uses loopback only. `home` is a folder for it to own."""
    # A new head asks cloud metadata addresses where it is, even with usage statistics off,
    # unless its home holds this file. It must not go into the user's real home.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # for its "opted out" report
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": driver_variables()["RAY_AUTH_TOKEN"],
        # Without this, Ray finds its address by asking for a route to a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


class EmbeddedRay:
    """It starts in the background, and ends with this process at the latest."""

    def __init__(self, cpus: int, gpus: int = 0) -> None:
        self._arguments = [str(cpus), str(gpus)]
        self._launch()

    def address(self) -> str:
        """Waits until it has started."""
        for tries_left in reversed(range(_START_TRIES)):
            assert self._head.stdout
            answer = json.loads(self._head.stdout.readline() or '{"error": "its head has died"}')
            if "port" in answer:
                # `ray.init` would swap a plain 127.0.0.1 for the machine's outer address.
                return f"[::ffff:127.0.0.1]:{answer['port']}"
            self.close()
            if tries_left:
                log.warning("Ray has not started (%s); trying again.", answer["error"])
                self._launch()
        raise TrainingError(
            f"Ray does not start: {answer['error']}. "
            "Is the machine overloaded? workers: 0 needs no Ray."
        )

    def close(self) -> None:
        if self._head.returncode is None:
            # A line, since a fork of this process would hold the pipe open.
            self._head.communicate("\n")
            shutil.rmtree(self._home, ignore_errors=True)  # A head that has died could not.

    def _launch(self) -> None:
        # The head removes it. Ray's sockets go in here, and their paths must be short.
        home = Path(tempfile.mkdtemp(prefix="dpg", dir=os.environ.get("RAY_TMPDIR", _SHORT)))
        self._home = home
        variables = driver_variables() | sealing_variables(home) | {"RAY_TMPDIR": str(home)}
        self._head = subprocess.Popen(
            [*HEAD, *self._arguments, str(home)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables | _HEAD_SETTINGS,
            text=True,
            start_new_session=True,  # Ctrl-C is for the run, which saves first.
        )
