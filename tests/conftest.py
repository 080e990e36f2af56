import json
import os
import signal
import sys
import tempfile
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

from dist_pg import cli
from dist_pg.tracking import store
from tests.servers import Proxy, mlflow_server
from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under `nohup`, runs would rightly ignore it.

# Tests must never reach the developer's own cluster or server, nor report to anyone.
for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ.update(store.ENVIRONMENT)
os.environ["RAY_AUTH_MODE"] = "token"  # An older Ray needs that before a test imports it.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # A test's own cluster stays on loopback.
# What the tests trust must not count for the developer.
os.environ["XDG_STATE_HOME"] = (_state := tempfile.TemporaryDirectory()).name
os.environ["PYTHONPATH"] = str(ROOT)  # so that workers and commands find tests.toys


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capfd, monkeypatch):
    """Runs `dist-pg` in this process, which saves importing torch each time."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["dist-pg", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            cli.run()
        out, err = capfd.readouterr()
        parsed = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=exit_.value.code, out=out, err=err, json=parsed)

    return run


@pytest.fixture
def guarded(tmp_path_factory):
    """A user's plain environment, with none of the switches that keep Ray and MLflow quiet."""
    outside = tmp_path_factory.mktemp("outside")
    (outside / "home").mkdir()
    (outside / "guard.log").touch()
    ours = ("RAY_", "MLFLOW_", "PYTEST_")
    # MLflow also holds its telemetry back when it sees pytest or CI.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(ours) and k != "CI"}
    return plain | {
        "HOME": str(outside / "home"),
        "GUARD_LOG": str(outside / "guard.log"),
        "PYTHONPATH": f"{ROOT}/tests/guard{os.pathsep}{ROOT}",
    }


@pytest.fixture(scope="session")
def mlflow_url(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as url:
        yield url


@pytest.fixture
def proxy(mlflow_url):
    server = Proxy(mlflow_url)
    yield server
    server.shutdown()


def pytest_collection_modifyitems(items):
    """The tests that mostly wait for Ray go first, so that the others run beside them."""
    items.sort(key=lambda item: item.path.parent.name not in ("deploy", "distributed"))


@pytest.fixture(scope="module")
def connection():
    """One embedded Ray for a module's tests. Runs join it as they would a cluster of 3 CPUs."""
    from dist_pg.distributed.connection import connect  # `make test-gpu` does without Ray.

    with connect(workers=3) as made:
        yield made
