"""`dist-pg` as a process of its own, with embedded Ray and MLflow."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from dist_pg.tracking import store
from tests.servers import fetch, free_port, running
from tests.support import DIST_PG, SMALL, flags, has_trained, newest, spawn, wait_until

MY_ENV = """
import os, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Mine(CartPoleEnv):
    def __init__(self, home):
        assert os.environ["HOME"] == home
        super().__init__()

gymnasium.register("Mine-v0", entry_point=Mine, max_episode_steps=50)
"""


def test_the_guard_notices_an_attempt(guarded):
    event_alone = "import sys; sys.audit('socket.connect', None, ('example.invalid', 80))"
    done = subprocess.run([sys.executable, "-c", event_alone], env=guarded, capture_output=True)
    assert done.returncode == 1
    assert "example.invalid" in Path(guarded["GUARD_LOG"]).read_text()


@pytest.mark.slow
def test_a_local_run_from_start_to_ctrl_c_to_resume_to_ui(
    guarded, command, monkeypatch, tmp_path, tmp_path_factory
):
    project = tmp_path_factory.mktemp("project")
    (project / "my_env.py").write_text(MY_ENV)
    config = project / "mine.yaml"
    config.write_text(f"env: my_env:Mine-v0\nenv_kwargs: {{home: {guarded['HOME']}}}\nsteps: 1G")
    run = spawn("train", config, "--out", "runs/a", "--json", env=guarded)
    wait_until(lambda: has_trained("runs/a") or run.poll() is not None)
    children = psutil.Process(run.pid).children(recursive=True)
    listening = {
        socket.laddr.ip.removeprefix("::ffff:")
        for process in [psutil.Process(run.pid), *children]
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    }
    os.killpg(run.pid, signal.SIGINT)  # as a terminal does
    out, err = run.communicate()
    stopped = json.loads(out)

    assert (run.returncode, stopped["status"]) == (1, "KILLED")
    assert newest("runs/a").state.env_steps == stopped["env_steps"] > 0
    assert children
    assert not running(children)
    assert listening <= {"127.0.0.1", "::1"}
    first, second, *progress, last = err.splitlines()
    assert (first.split()[0], second.split()[0], last) == ("Training", "Learning", "Stopped.")
    assert all(line.endswith(" left") for line in progress), err
    client = store.connect(store.choose_uri(None))
    assert client.get_run(stopped["run_id"]).info.status == "KILLED"

    goal = stopped["env_steps"] + 1
    options = "--steps", goal, "--workers", 0, "--json"
    monkeypatch.setenv("HOME", guarded["HOME"])
    assert command("resume", stopped["run_id"], *options).json["run_id"] == stopped["run_id"]
    assert client.get_run(stopped["run_id"]).info.status == "FINISHED"

    port = free_port()
    ui = spawn("ui", "--port", port, env=guarded)
    try:
        printed = ui.stderr.readline()
        token = re.search("token=(\\w+)", printed)[1]
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={stopped['run_id']}"
        assert b"episode/return" in wait_until(lambda: fetch(f"{url}&token={token}"))
        children = psutil.Process(ui.pid).children(recursive=True)
    finally:
        os.killpg(ui.pid, signal.SIGINT)
        ui.communicate()
    assert f"/runs/{stopped['run_id']}/model-metrics" in printed
    wait_until(lambda: not running(children))

    assert Path(guarded["GUARD_LOG"]).read_text() == ""
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    assert sorted(path.name for path in project.iterdir()) == ["mine.yaml", "my_env.py"]
    assert not list(Path(guarded["HOME"]).rglob("*ray*"))


def test_input_that_only_torch_can_refuse_ends_the_ray_that_has_started_early(tmp_path):
    (tmp_path / "hooks.py").write_text(
        "import psutil\nprint(*(each.pid for each in psutil.Process().children(recursive=True)))\n"
    )
    run = spawn("train", "CartPole-v1", "--workers=1", "--set=callbacks=[hooks:missing]")
    pids, error = run.communicate()[1].splitlines()
    assert (run.returncode, error[:6]) == (2, "error:")
    assert "missing" in error
    assert pids
    wait_until(lambda: not any(map(is_running, map(int, pids.split()))))
    assert not (tmp_path / "runs").exists()


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return bool(running([psutil.Process(pid)]))


def test_a_terminal_gets_one_live_line():
    ours, theirs = pty.openpty()
    arguments = "train", "CartPole-v1", "--steps=640", "--tracking-uri=none", *flags(SMALL)
    run = spawn(*arguments, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    run.communicate()
    assert b"\x1b[2K" in shown  # the line is erased and drawn again
    assert b"640/640 steps" in shown


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--version"], ["train", "--help"], ["train", "Hoper-v5"]]
)
def test_help_and_bad_input_do_not_wait_for_the_large_libraries(arguments):
    command = [DIST_PG[0], "-X", "importtime", *DIST_PG[1:], *arguments]
    trace = subprocess.run(command, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in trace.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "mlflow"}
    assert "Hoper-v5" in arguments or "numpy" not in imported
