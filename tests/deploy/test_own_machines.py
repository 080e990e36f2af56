"""The commands that the launcher runs on the head of cluster/machines.yaml."""

import re
import shutil
from contextlib import closing

import pytest

from tests import hosts
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.slow

OPEN_PORTS = """
import socket, sys
def is_open(port):
    with socket.socket() as probe:
        probe.settimeout(0.3)
        return probe.connect_ex(("head", int(port))) == 0
print(*filter(is_open, sys.argv[1:]))
"""


def test_only_the_clusters_hosts_reach_ray_and_mlflow_needs_its_login(tmp_path):
    if reason := hosts.why_unavailable() or (not shutil.which("nft") and "needs nftables"):
        pytest.skip(reason)
    with closing(hosts.Network(["head", "worker", "stranger"], tmp_path)) as network:
        head, worker, stranger = network.hosts.values()
        head.variables |= {"RAY_AUTH_TOKEN": "x" * 64, "MLFLOW_WORKERS": "1"}
        for _ in range(2):  # as a second `ray up` does
            head.run("bash", ROOT / "cluster/firewall.sh", "head", "worker")
        head.start(f"bash {ROOT}/cluster/node.sh head")
        wait_until(lambda: head.get("http://localhost:5000/health"), 240)
        wait_until(lambda: ":26006" in head.shell("ss -ltnH"))

        ports = sorted(set(re.findall(r":(\d+) ", head.shell("ss -ltnH"))))
        assert "6379" in worker.run("python", "-c", OPEN_PORTS, *ports).stdout.split()
        assert stranger.run("python", "-c", OPEN_PORTS, *ports).stdout.split() == []

        login = dict(line.split("=") for line in head.shell("cat mlflow/secrets.env").split())
        page = "http://localhost:5000/api/2.0/mlflow/experiments/get?experiment_id=0"
        assert head.get(page) == ""
        assert "Default" in head.get(page, hosts.basic_login(login))
        of_jobs = head.shell("tr '\\0' '\\n' < /proc/$(pgrep -x raylet)/environ")
        assert f"MLFLOW_TRACKING_PASSWORD={login['MLFLOW_TRACKING_PASSWORD']}" in of_jobs
