"""A job's life on real parts: the compose services' own commands, on hosts that share no folder."""

import itertools
import json
import os
import re
import secrets
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from tests import hosts
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.slow

SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
OF_SERVERS = "POSTGRES_PASSWORD", "MLFLOW_FLASK_SERVER_SECRET_KEY"
GIVEN = {name: secrets.token_hex(32) for name in (*OF_SERVERS, "RAY_AUTH_TOKEN", "MY_KEY")}
LOGIN = {"MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(32)}
ADDRESS = "--address", "http://head:8265"
FRESH_STEPS = 64
MY_ENV = """
import os, time, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Slow(CartPoleEnv):
    def __init__(self, api_key):
        assert len(api_key) == len(os.environ["SAME_KEY"]) == 64
        super().__init__()

    def step(self, action):
        time.sleep(float(os.environ["PACE"]))
        return super().step(action)

gymnasium.register("Slow-v0", entry_point=Slow, max_episode_steps=50)
"""
CONFIG = f"""
env: my_env:Slow-v0
steps: 1G
workers: 1
sampling: {{envs_per_worker: 1, fresh_steps: {FRESH_STEPS}, min_fragment: {FRESH_STEPS}}}
sampling.timeout: 20
learner: {{passes: 1, critic_passes: 1}}
env_kwargs.api_key: ${{env:MY_KEY}}
cluster: {{env_vars: {{PACE: 0.02, SAME_KEY: "${{env:MY_KEY}}"}}}}
run: {{log_every: 1, checkpoint_every: 3, keep_checkpoints: 2, name: mine, tags: {{team: a b}}}}
"""


def interpolated(text):
    def value(match):
        return "$" if match[0] == "$$" else (GIVEN | LOGIN).get(match[1], match[2])

    return re.sub(r"\$\$|\$\{(\w+):[-?]([^}]*)\}", value, text)


def start_service(host, name):
    service = SERVICES[name]
    host.variables |= {key: interpolated(value) for key, value in service["environment"].items()}
    host.start(interpolated(service["command"]).replace("/opt/dist_pg", str(ROOT)))


def start_postgres(host, binaries):
    host.write("password", GIVEN["POSTGRES_PASSWORD"])
    host.shell(
        "install -d -o postgres data; "
        "setpriv --reuid postgres --regid postgres --clear-groups sh -ec '"
        f"{binaries}/initdb -D data -U mlflow --pwfile=password --auth-host=scram-sha-256 "
        "--auth-local=trust --no-sync; echo host all all all scram-sha-256 >> data/pg_hba.conf; "
        f'{binaries}/pg_ctl -D data -l data/log -o "-h 0.0.0.0 -k {hosts.HOME}/data" start; '
        f"{binaries}/createdb -h {hosts.HOME}/data -U mlflow mlflow'"
    )


def get(host, url):
    return host.get(url, hosts.basic_login(LOGIN))


@pytest.fixture
def network(tmp_path):
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if reason := hosts.why_unavailable() or (not postgres and "needs Debian's PostgreSQL"):
        (pytest.fail if os.environ.get("CI") and os.geteuid() == 0 else pytest.skip)(reason)
    names = ["postgres", "mlflow", "head", "worker1", "worker2", "laptop"]
    with closing(hosts.Network(names, tmp_path)) as made:
        head, laptop = made.hosts["head"], made.hosts["laptop"]
        laptop.variables |= LOGIN | {name: GIVEN[name] for name in ("RAY_AUTH_TOKEN", "MY_KEY")}
        # So that a dead node is noticed in about 12 s and not in a minute.
        head.variables |= {
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_timeout_ms": "2000",
        }
        start_service(head, "head")
        start_postgres(made.hosts["postgres"], postgres[-1])
        start_service(made.hosts["mlflow"], "mlflow")
        for name in ("worker1", "worker2"):
            start_service(made.hosts[name], "worker")
        wait_until(lambda: get(laptop, "http://mlflow:5000/health"), 240)
        wait_until(lambda: laptop.run("dist-pg", "status", *ADDRESS, check=False).returncode == 0)
        yield made


def test_submit_scale_survive_stop_and_resume(network):
    laptop, server = network.hosts["laptop"], network.hosts["mlflow"]
    seen = []

    def dist_pg(*arguments):
        return json.loads(laptop.run("dist-pg", *arguments, "--json").stdout)

    def mlflow(path):
        return json.loads(get(laptop, f"http://mlflow:5000/api/2.0/mlflow/{path}run_id={run_id}"))

    def reaches(condition):
        """Trains on to a state, as the dashboard alone shows it."""
        before = seen[-1]["env_steps"] if seen else 0

        def check():
            time.sleep(2)  # each look costs a start of Ray's client, on cores that the job needs
            seen.append(dist_pg("status", run_id, *ADDRESS))
            assert seen[-1]["status"] == "RUNNING", dist_pg("logs", run_id, *ADDRESS)
            return seen[-1]["env_steps"] > before and condition(seen[-1])

        wait_until(check, 180)

    laptop.shell("mkdir -p project/configs")
    laptop.write("project/configs/my_env.py", MY_ENV)
    laptop.write("project/configs/slow.yaml", CONFIG)
    submitted = dist_pg("submit", "project/configs/slow.yaml", *ADDRESS, "--no-wait")
    run_id = submitted["run_id"]
    reaches(lambda now: now["workers"] == 1)

    dist_pg("scale", run_id, 3, *ADDRESS)
    reaches(lambda now: now["workers"] == 3)
    dist_pg("scale", run_id, 2, *ADDRESS)
    reaches(lambda now: now["workers"] == 2)

    busy = [
        name
        for name in ("worker1", "worker2")
        if "RolloutWorker" in network.hosts[name].shell("ps -ef")
    ]
    [survivor] = {"worker1", "worker2"} - {busy[0]}
    network.hosts[busy[0]].power_off()
    server.kill_started()
    start_service(server, "mlflow")
    reaches(lambda now: now["worker_restarts"] >= 1 and now["workers"] == 2)

    network.set_link(survivor, "down")
    time.sleep(3)
    network.set_link(survivor, "up")
    reaches(lambda now: now["workers"] == 2)

    wait_until(lambda: get(laptop, "http://mlflow:5000/health"))
    stopped = dist_pg("stop", run_id, *ADDRESS)
    assert stopped["status"] == mlflow("runs/get?")["run"]["info"]["status"] == "KILLED"
    log = "\n".join(dist_pg("logs", run_id, *ADDRESS)["lines"])
    assert "MLflow is back" in log
    pages = "api/jobs/", "api/v0/runtime_envs", "api/v0/actors?detail=1"
    token = f"Bearer {GIVEN['RAY_AUTH_TOKEN']}"
    shown = [laptop.get(f"{ADDRESS[1]}/{page}", token) for page in pages]
    assert all(shown)
    assert "PACE" in "".join(shown)
    for secret in [*GIVEN.values(), LOGIN["MLFLOW_TRACKING_PASSWORD"]]:
        assert secret not in "".join([log, *shown, json.dumps(mlflow("runs/get?"))])
    network.hosts["head"].shell(f"! grep -r --devices=skip {GIVEN['MY_KEY']} . || exit 1")
    assert laptop.get(f"http://mlflow:5000/api/2.0/mlflow/runs/get?run_id={run_id}") == ""

    network.hosts["head"].shell(f"rm -r {stopped['run_dir']}")
    laptop.shell(
        "cp project/configs/my_env.py . && rm -r project && echo '*\n!my_env.py' > .gitignore"
    )
    laptop.variables["MLFLOW_TRACKING_URI"] = "http://mlflow:5000"
    goal = stopped["env_steps"] + 2 * FRESH_STEPS
    resumed = dist_pg("resume", run_id, "--steps", goal, "--workers", 1, *ADDRESS)
    assert (resumed["run_id"], resumed["status"]) == (run_id, "FINISHED")

    steps = [now["env_steps"] for now in [*seen, stopped]]
    assert all(earlier <= later for earlier, later in itertools.pairwise(steps))
    points = mlflow("metrics/get-history?metric_key=weights/ess&max_results=9999&")["metrics"]
    assert sorted(point["step"] for point in points) == list(
        range(FRESH_STEPS, goal + 1, FRESH_STEPS)
    )
    run = mlflow("runs/get?")["run"]
    assert (run["info"]["status"], run["info"]["run_name"]) == ("FINISHED", "mine")
    assert {"key": "team", "value": "a b"} in run["data"]["tags"]
    assert len(mlflow("artifacts/list?path=checkpoints&")["files"]) == 2
