"""The Ray that a run starts for itself: closed to others, silent, and gone without a trace."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import ray

from dist_pg.distributed import embedded
from dist_pg.distributed.connection import connect
from dist_pg.errors import TrainingError
from tests import hosts
from tests.servers import running
from tests.support import NO_EPILOGUE, SMALL, flags, has_trained, spawn, wait_until

NO_TOKENS = {"RAY_AUTH_MODE": "disabled"}
# A network of its own, with an outer address and a default route that lead nowhere.
WITH_AN_OUTER_ADDRESS = (
    "ip link set lo up; ip link add eth0 type veth peer nowhere; "
    "ip link set eth0 up; ip link set nowhere up; ip address add 10.77.0.1/24 dev eth0; "
    'ip route add default via 10.77.0.2; exec "$@"'
)
USERS_SCRIPT = """
import json, os, subprocess, sys
import psutil
import dist_pg
from tests.servers import running

JOIN = "import sys, ray; ray.init(sys.argv[1])"
found, family = {}, []

def look(run):
    import ray

    family.extend(psutil.Process().children(recursive=True))
    found["files"] = os.listdir(os.environ["RAY_TMPDIR"])
    found["listening"] = [
        socket.laddr.ip.removeprefix("::ffff:")
        for process in [psutil.Process(), *family]
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    ]
    stranger = {"RAY_AUTH_MODE": "disabled", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    join = [sys.executable, "-c", JOIN, ray.get_runtime_context().gcs_address]
    done = subprocess.run(join, env=os.environ | stranger, capture_output=True, text=True)
    found["stranger"] = done.returncode, done.stderr

before = dict(os.environ)
found["status"] = dist_pg.train("CartPole-v1", callbacks=[look], **json.loads(sys.argv[1])).status
found["left"], found["variables"] = running(family), dict(os.environ.items() ^ before.items())
print(json.dumps(found))
"""


@pytest.fixture
def rays_folder(monkeypatch):
    """Not under `tmp_path`, which is too long for a socket's path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        yield Path(folder)


def run_script(first_line, variables):
    settings = SMALL | NO_EPILOGUE | {"workers": 1, "steps": 64, "tracking_uri": "none"}
    command = [sys.executable, "-c", first_line + USERS_SCRIPT, json.dumps(settings)]
    if not hosts.why_unavailable():
        command = ["unshare", "--net", "sh", "-ec", WITH_AN_OUTER_ADDRESS, "sh", *command]
    variables = variables | {"RAY_TMPDIR": os.environ["RAY_TMPDIR"]}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first_line", "variables"),
    [("", {}), ("import ray", {}), ("", NO_TOKENS)],
    ids=["plain", "ray imported", "tokens disabled"],
)
def test_it_is_on_loopback_wants_a_token_asks_nobody_and_leaves_nothing(
    guarded, rays_folder, first_line, variables
):
    done = run_script(first_line, guarded | variables)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)

    assert found["status"] == "FINISHED"
    assert found["listening"] and set(found["listening"]) <= {"127.0.0.1", "::1"}
    status, said = found["stranger"]
    assert status != 0 and "AuthenticationError" in said, said
    assert Path(guarded["GUARD_LOG"]).read_text() == ""
    assert (found["left"], found["variables"]) == ([], {})
    assert found["files"]
    assert [*rays_folder.iterdir(), *Path(guarded["HOME"]).rglob("*ray*")] == []


@pytest.mark.slow
def test_a_program_that_can_no_longer_send_a_token_is_told_why(guarded, rays_folder):
    last_line = run_script("import ray", guarded | NO_TOKENS).stderr.splitlines()[-1]
    assert "InputError" in last_line and "RAY_AUTH_MODE=disabled" in last_line
    assert not list(rays_folder.iterdir())


@pytest.mark.slow
def test_a_sweep_runs_though_the_user_has_disabled_tokens(guarded):
    options = "--seeds=1", "--steps=64", "--tracking-uri=none", *flags(SMALL | NO_EPILOGUE)
    sweep = spawn("sweep", "CartPole-v1", *options, env=guarded | NO_TOKENS)
    said = sweep.communicate(timeout=240)[1]
    assert sweep.returncode == 0, said
    assert Path(guarded["GUARD_LOG"]).read_text() == ""


@pytest.mark.slow
def test_it_ends_with_a_driver_that_is_killed(rays_folder):
    options = flags(SMALL | {"workers": 1, "steps": "1G"})
    run = spawn("train", "CartPole-v1", *options, "--out=run", "--tracking-uri=none")
    try:
        wait_until(lambda: has_trained("run"))
        family = psutil.Process(run.pid).children(recursive=True)
        assert family and list(rays_folder.iterdir())
    finally:
        run.kill()
        run.communicate()
    wait_until(lambda: not running(family) and not list(rays_folder.iterdir()), 30)


def test_closing_it_while_it_starts_leaves_nothing(rays_folder):
    before = set(psutil.Process().children(recursive=True))

    def family():
        return set(psutil.Process().children(recursive=True)) - before

    own = embedded.EmbeddedRay(1)
    started = wait_until(lambda: len(found := family()) > 1 and found)
    own.close()
    assert not running(started)
    assert not list(rays_folder.iterdir())


def failing_head(monkeypatch, times):
    """In the real head, `ray.init` fails this often."""
    script = f"""
import os, runpy, sys, ray
def fail(*arguments, **options):
    open(f"failure-{{os.getpid()}}", "w").close()
    raise TimeoutError("the node timed out")
if len(os.listdir()) < {times}:
    ray.init = fail
runpy.run_path({embedded.HEAD[-1]!r}, run_name="__main__")
"""
    monkeypatch.setattr(embedded, "HEAD", [sys.executable, "-c", script])


@pytest.mark.slow
def test_a_start_that_fails_is_tried_again(monkeypatch, rays_folder, caplog):
    failing_head(monkeypatch, times=1)
    home = os.environ["HOME"]
    with connect(workers=1):
        assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote(), timeout=60) != home
        assert os.environ["HOME"] == home
    assert "the node timed out); trying again" in caplog.text
    assert not list(rays_folder.iterdir())


@pytest.mark.slow
def test_a_ray_that_never_starts_says_why(monkeypatch, rays_folder):
    failing_head(monkeypatch, times=99)
    with pytest.raises(TrainingError, match="does not start: the node timed out"), connect(1):
        pytest.fail("It has started.")
    assert len(list(Path().glob("failure-*"))) == 3
    assert not list(rays_folder.iterdir())


def test_a_head_that_dies_leaves_no_folder(monkeypatch, rays_folder):
    monkeypatch.setattr(embedded, "HEAD", [sys.executable, "-c", "raise SystemExit(1)"])
    with pytest.raises(TrainingError, match="its head has died"):
        embedded.EmbeddedRay(1).address()
    assert not list(rays_folder.iterdir())
