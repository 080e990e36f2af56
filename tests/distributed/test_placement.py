import pytest
import ray

from dist_pg.distributed import placement
from dist_pg.errors import InputError


def cluster_of(monkeypatch, *nodes):
    listed = [
        {"Alive": True, "Labels": {}, "Resources": {"CPU": cpus, "GPU": gpus}}
        for cpus, gpus in nodes
    ]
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
