import os
from pathlib import Path

import psutil
import pytest
import ray

from dist_pg.distributed import placement
from dist_pg.distributed.connection import connect
from dist_pg.errors import InputError


@pytest.mark.slow
def test_an_embedded_ray_that_times_out_is_started_again_and_leaves_nothing(monkeypatch):
    services, faults = ray._private.services, [Exception("The node timed out during startup.")]
    get_node = services.get_node

    def slow_once(*arguments):
        if faults:
            raise faults.pop()
        return get_node(*arguments)

    monkeypatch.setattr(services, "get_node", slow_once)
    before = set(psutil.Process().children(recursive=True))
    with connect(workers=1):
        assert len(ray.nodes()) == 1
        session = Path(ray._private.worker._global_node.get_session_dir_path())
        assert session.is_dir()
    left = set(psutil.Process().children(recursive=True)) - before
    assert not faults
    assert not session.exists()
    assert [each for each in left if each.status() != "zombie"] == []


def test_an_embedded_ray_starts_an_agent_only_for_code_that_asks_for_a_runtime_environment():
    def agents():
        family = psutil.Process().children(recursive=True)
        return [each for each in family if "Agent" in "".join(each.cmdline()[:1])]

    read = ray.remote(lambda: os.environ.get("LEVEL"))
    with connect(workers=1):
        assert ray.get(read.remote(), timeout=60) is None
        assert agents() == []
        with_level = read.options(runtime_env={"env_vars": {"LEVEL": "3"}})
        assert ray.get(with_level.remote(), timeout=60) == "3"
        assert len(agents()) == 1


def test_work_during_an_embedded_rays_start_sees_the_callers_home_and_threads(monkeypatch):
    def variables():
        return os.environ["HOME"], os.environ.get("OMP_NUM_THREADS")

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before, seen = variables(), []
    with connect(workers=1, meanwhile=lambda: seen.append((variables(), ray.is_initialized()))):
        rays_home, rays_threads = ray.get(ray.remote(variables).remote(), timeout=60)
        assert variables() == before
    assert seen == [(before, False)]
    assert rays_home != before[0]
    assert rays_threads == "1"


def cluster_of(monkeypatch, *nodes):
    listed = [{"Alive": True, "Resources": {"CPU": cpus, "GPU": gpus}} for cpus, gpus in nodes]
    monkeypatch.setattr(ray, "nodes", lambda: listed)


@pytest.mark.parametrize(
    ("nodes", "device", "trials", "share"),
    [
        ([(16, 4)], "auto", 100, 0.25),
        ([(16, 4)], "auto", 3, 1),
        ([(3, 1)], "cuda", 9, 0.333),
        ([(16, 4)], "cpu", 9, 0),
        ([(0, 1), (16, 0)], "auto", 9, 0),
        ([(4, 1), (16, 0)], "auto", 9, 0),
    ],
)
def test_a_sweeps_runs_share_the_gpus_out(monkeypatch, nodes, device, trials, share):
    cluster_of(monkeypatch, *nodes)
    assert placement.trial_gpus({device}, trials) == share


def test_a_sweep_that_could_never_get_its_gpu_is_refused(monkeypatch):
    cluster_of(monkeypatch, (0, 1), (16, 0))
    with pytest.raises(InputError, match="both a GPU and a CPU"):
        placement.trial_gpus({"cuda"}, 2)
