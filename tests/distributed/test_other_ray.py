"""`submit` to a head that has another Ray: that of `make install-oldest`."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import ray
import requests

from dist_pg.distributed.embedded import sealing_variables
from tests.servers import free_port
from tests.support import SMALL, flags

OLDEST_BIN = os.environ.get("OLDEST_BIN")
HEAD = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
ports = {"dashboard_port": int(sys.argv[1]), "dashboard_agent_listen_port": int(sys.argv[2])}
cluster.add_node(num_cpus=2, include_dashboard=True, **ports)
print("ready", flush=True)
input()
"""


@pytest.mark.slow
@pytest.mark.skipif(not OLDEST_BIN, reason="OLDEST_BIN names no environment at the floors")
def test_a_job_trains_on_the_oldest_ray(command, mlflow_url, monkeypatch, tmp_path_factory):
    variables, port = sealing_variables(tmp_path_factory.mktemp("home")), free_port()
    monkeypatch.setenv("RAY_AUTH_TOKEN", variables["RAY_AUTH_TOKEN"])
    head = psutil.Popen(
        [Path(OLDEST_BIN, "python"), "-c", HEAD, str(port), str(free_port())],
        env=os.environ | variables | {"PATH": f"{OLDEST_BIN}{os.pathsep}{os.environ['PATH']}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        assert "ready\n" in head.stdout
        url, token = f"http://127.0.0.1:{port}", variables["RAY_AUTH_TOKEN"]
        about = requests.get(f"{url}/api/version", headers={"Authorization": f"Bearer {token}"})
        assert about.json()["ray_version"] != ray.__version__
        settings = flags(SMALL | {"workers": 1, "steps": "1G"})
        where = ["--address", url, "--json"]
        job = command(
            "submit", "CartPole-v1", *settings, "--tracking-uri", mlflow_url, "--no-wait", *where
        )
        assert job.status == 0, job.err
        assert command("scale", job.json["run_id"], 2, *where).json["workers_wanted"] == 2
        assert command("stop", job.json["run_id"], *where).json["status"] == "KILLED"
        assert command("evaluate", job.json["run_id"], "--tracking-uri", mlflow_url).status == 0
    finally:
        for each in *head.children(recursive=True), head:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        head.wait()
