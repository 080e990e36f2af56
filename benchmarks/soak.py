"""A cluster job under a seeded random schedule of faults, and what must hold at its end."""

import argparse
import itertools
import json
import os
import random
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import psutil
import requests
from measuring import DIST_PG
from tables import print_table

from dist_pg.distributed.embedded import sealing_variables
from dist_pg.process.variables import environment
from dist_pg.tracking import store
from dist_pg.tracking.curves import standing_points
from dist_pg.tracking.mlflow_run import MlflowRun

GOAL = -250  # A random policy gets about -1,200.
LOG_EVERY, LAST_STEPS = 2048, 30_000
PAUSE_SECONDS = 15, 35
SECRET = secrets.token_hex(16)
# How often each comes in one round, whose order is random.
FAULTS = {
    "kill a worker": 3,
    "kill the learner": 2,
    "kill the driver": 1,
    "resize": 2,
    "MLflow outage": 1,
    "stop and resume": 1,
    "SIGTERM and resume": 1,
    "next_level": 1,
    "bad_level": 1,
    "nan": 1,
    "nan_burst": 1,
    "reward_outlier": 1,
    "observation_outlier": 1,
}
OUR_PROCESSES = "RolloutWorker", "RemoteLearner", "-m dist_pg"
RAYS_PROCESSES = "raylet", "gcs_server", "ashboard"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The run has not recovered.")
        time.sleep(2)


def processes(*names: str) -> list[psutil.Process]:
    """Of those that this one has started, directly or not."""
    found = []
    for each in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(name in " ".join(each.cmdline()[:4]) for name in names):
                found.append(each)
    return found


def megabytes(*names: str) -> float:
    """Unshared memory, since a share of the libraries would change with the number of workers."""
    return round(sum(each.memory_full_info().uss for each in processes(*names)) / 1e6)


class Mlflow:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self) -> None:
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={self._port}"]
        self._server = psutil.Popen(
            [*command, "--backend-store-uri=sqlite:///mlflow.db"],
            cwd=self._folder,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "TMPDIR": "."},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._answers)

    def kill(self) -> None:
        for each in [*self._server.children(recursive=True), self._server]:
            each.kill()
        self._server.wait()

    def _answers(self) -> bool:
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/health").ok
        return False


@contextmanager
def cluster(home: Path) -> Iterator[str]:
    """Its dashboard's URL. One node only claims a GPU, which puts the learner into an actor."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "TMPDIR": str(home / "tmp"), **store.ENVIRONMENT}
    (home / "tmp").mkdir()
    with environment(sealing_variables(home)), environment(variables):
        from ray.cluster_utils import Cluster  # Ray reads those variables as it is imported.

        made, port = Cluster(), free_port()
        ports = {"dashboard_port": port, "dashboard_agent_listen_port": free_port()}
        try:
            made.add_node(num_cpus=0, include_dashboard=True, **ports)
            made.add_node(num_cpus=4, num_gpus=1)
            yield f"http://127.0.0.1:{port}"
        finally:
            made.shutdown()


class Soak:
    def __init__(self, home: Path, address: str, mlflow: Mlflow, seed: int) -> None:
        self._home, self._address, self._mlflow = home, address, mlflow
        self._chooser, self._orders = random.Random(seed), home / "orders"
        self.counts: Counter[str] = Counter()
        self.megabytes: list[tuple[float, float]] = []  # the run's own, and Ray's
        self.files_before = set((home / "tmp").iterdir())
        self._orders.mkdir()
        (self._orders / "nan_burst").touch()
        self._round: list[str] = []
        settings = {
            "env": "Pendulum-v1",
            "wrappers": [{"faulty:Faulty": {"api_key": "${env:SOAK_KEY}"}}],
            "callbacks": ["faulty:curriculum"],
            "cluster.env_vars": {"ORDERS": str(self._orders)},
            "seed": seed,
            "steps": "5M",
            "sampling.fresh_steps": LOG_EVERY // 2,
            "learner.max_reuse": 1,
            "run": {"checkpoint_every": 10, "log_every": LOG_EVERY},
        }
        (home / "job").mkdir()
        (home / "job/soak.json").write_text(json.dumps(settings))
        (home / "job/faulty.py").write_text(Path(__file__).with_name("faulty.py").read_text())
        self.run_id = self._command("submit", "soak.json", "--no-wait")["run_id"]
        self._await_progress()

    def strike(self) -> None:
        if not self._round:
            self._round = list(Counter(FAULTS).elements())
            self._chooser.shuffle(self._round)
        fault = self._round.pop()
        number, pause = self._chooser.random(), self._chooser.uniform(*PAUSE_SECONDS)
        match fault:
            case "kill a worker" | "kill the learner":
                victims = processes("RolloutWorker" if "worker" in fault else "RemoteLearner")
                victims[int(number * len(victims))].kill()
            case "resize":
                self._command("scale", self.run_id, 1 + int(4 * number))
            case "MLflow outage":
                self._mlflow.kill()
                time.sleep(30 * number)
                self._mlflow.start()
            case "stop and resume":
                self._command("stop", self.run_id)
                self._command("resume", self.run_id, "--no-wait")
            case "kill the driver" | "SIGTERM and resume":
                [*_, driver] = processes("-m dist_pg resume", "-m dist_pg train")
                driver.send_signal(signal.SIGKILL if "kill" in fault else signal.SIGTERM)
                self._resume_once_it_has_ended()
            case "bad_level":
                (self._orders / fault).touch()
                self._resume_once_it_has_ended()
            case "nan_burst":
                with (self._orders / fault).open("a") as file:
                    file.write(".")
            case _:
                (self._orders / fault).touch()
        self.counts[fault] += 1
        time.sleep(pause)
        self._await_progress()
        self.megabytes.append(
            (megabytes("-m dist_pg", "RemoteLearner"), megabytes(*RAYS_PROCESSES))
        )
        print(fault, self.megabytes[-1], file=sys.stderr)

    def finish(self) -> str:
        steps = self._command("stop", self.run_id)["env_steps"] + LAST_STEPS
        return self._command("resume", self.run_id, f"--steps={steps}")["status"]

    def best_return(self) -> float:
        return self._command("evaluate", self.run_id, "--best", as_job=False)["return_mean"]

    def _resume_once_it_has_ended(self) -> None:
        wait_until(lambda: self._command("status", self.run_id)["status"] != "RUNNING")
        self._command("resume", self.run_id, "--no-wait")

    def _await_progress(self) -> None:
        seen = []

        def has_moved() -> bool:
            report = self._command("status", self.run_id)
            assert report["status"] == "RUNNING", self._command("logs", self.run_id)
            seen.append(report["env_steps"])
            return seen[-1] > min(seen)

        wait_until(has_moved)

    def _command(self, *arguments: object, as_job: bool = True) -> dict:
        command = [
            *DIST_PG,
            *map(str, arguments),
            "--json",
            *[f"--address={self._address}"] * as_job,
        ]
        variables = os.environ | {"MLFLOW_TRACKING_URI": self._mlflow.url, "SOAK_KEY": SECRET}
        done = subprocess.run(
            command, cwd=self._home / "job", env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


def checks(soak: Soak, status: str, url: str, home: Path) -> list[tuple[str, object, bool]]:
    """What was found, and whether it is as it must be."""
    client = store.connect(url)
    latest = client.get_run(soak.run_id).data.metrics
    points = standing_points(MlflowRun.get(client, soak.run_id), "learner/updates")
    gaps = [later.step - earlier.step for earlier, later in itertools.pairwise(points)]
    lost = sum(later.value <= earlier.value for earlier, later in itertools.pairwise(points))
    best = soak.best_return()
    files = (each for each in home.rglob("*") if each.is_file())
    leaks = [each.name for each in files if SECRET.encode() in each.read_bytes()]
    third = len(soak.megabytes) // 3 or 1
    (early, rays_early), (late, rays_late) = (
        map(median, zip(*part, strict=True))
        for part in (soak.megabytes[:third], soak.megabytes[-third:])
    )
    memory = f"{early:,.0f} and {late:,.0f}; Ray's own, {rays_early:,.0f} and {rays_late:,.0f}"
    time.sleep(10)  # Ray ends a job's actors a moment after the job.
    folders = [each.name for each in set((home / "tmp").iterdir()) - soak.files_before]
    left = [" ".join(each.cmdline()) for each in processes(*OUR_PROCESSES)]
    return [
        ("Status", status, status == "FINISHED"),
        ("Return", round(latest["episode/return"]), latest["episode/return"] >= GOAL),
        ("The best policy's return", round(best), best >= GOAL),
        ("Points out of order", f"{lost} of {len(points):,}", not lost),
        ("Widest gap, in steps", f"{max(gaps):,}", max(gaps) < 2 * LOG_EVERY),
        ("MB of driver and learner, in the first and last third", memory, late < 1.05 * early),
        ("Files that hold the secret", leaks or 0, not leaks),
        ("Processes left", left or 0, not left),
        ("Temporary files left", folders or 0, not folders),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, cluster(home := Path(name)) as address:
        mlflow = Mlflow(home)
        mlflow.start()
        try:
            soak, end = (
                Soak(home, address, mlflow, options.seed),
                time.time() + 60 * options.minutes,
            )
            while time.time() < end:
                soak.strike()
            found = checks(soak, soak.finish(), mlflow.url, home)
        finally:
            mlflow.kill()
    rows = [[f"Fault: {fault}", soak.counts[fault]] for fault in FAULTS]
    rows += [[what, value] for what, value, _ in found]
    print_table("soak", ["", f"Seed {options.seed}"], rows)
    if failed := [what for what, _, holds in found if not holds]:
        sys.exit(f"Not as it must be: {'; '.join(failed)}.")
