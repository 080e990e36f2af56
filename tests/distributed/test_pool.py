import itertools
import time
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest

import dist_pg
from dist_pg.distributed.pool import WorkerPool
from dist_pg.learning.learner import Learner
from tests.support import assignment, metrics, parts, train

pytestmark = pytest.mark.usefixtures("connection")


@pytest.fixture
def offered(monkeypatch):
    """Every batch that reaches the learner, with its lag then and whether it was accepted."""
    seen, accepts = [], Learner.accepts

    def watch(learner, batch):
        seen.append((batch, learner.version - batch.version, accepts(learner, batch)))
        return seen[-1][-1]

    monkeypatch.setattr(Learner, "accepts", watch)
    return seen


def test_workers_learn_cartpole_from_stale_batches():
    settings = {"sampling.fresh_steps": 512, "learner.passes": 8, "learner.minibatch": 256}
    result = train("CartPole-v1", workers=2, steps=25_000, lr=3e-3, **settings)
    assert (result.status, result.worker_restarts) == ("FINISHED", 0)
    assert result.return_mean > 100
    assert metrics(result.run_dir)[-1]["workers/alive"] == 2


@pytest.mark.parametrize(
    ("settings", "least", "most"), [({"lag": 3}, 4, 6), ({"max_lag": 0}, 0, 0)]
)
def test_lag_and_max_lag_hold_on_workers(settings, least, most):
    result = train("Noise", workers=1, steps=64 * 20, learner={"window": 1}, **settings)
    assert least <= max(row["lag/max"] for row in metrics(result.run_dir)) <= most
    assert metrics(result.run_dir)[-1]["lag/dropped_steps"] == 0


def test_no_random_stream_occurs_twice_though_a_worker_is_replaced(connection, tmp_path):
    streams = []
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        kwargs = {"folder": str(tmp_path / str(seed)), "faults": ["raise"]}
        settings = {"workers": 3, "seed": seed, "sampling.envs_per_worker": 2}
        snapshot = parts("Noise")[0].snapshot()
        shared = assignment("Faulty", env_kwargs=kwargs, **settings)
        with closing(WorkerPool(shared, connection)) as pool:
            deliveries = pool.deliveries(snapshot)
            batches = []
            while not (pool.restarts and pool.alive == 3):
                batches.append(next(deliveries).batch)
            batches += [delivery.batch for delivery in itertools.islice(deliveries, 30)]
        for batch in batches:
            streams += [row.tobytes() for row in batch.observation.reshape(16, -1).T]
    assert len(set(streams)) == len(streams)


def test_a_slow_worker_holds_nobody_up_and_its_late_batches_are_dropped(offered, tmp_path):
    kwargs = {"seconds": 0.002, "slow_claim": str(tmp_path)}
    sampling = {"sampling.envs_per_worker": 1, "sampling.fresh_steps": 16}
    result = train("Sleepy", env_kwargs=kwargs, workers=3, max_lag=4, steps=4000, **sampling)
    versions = defaultdict(list)
    for batch, _, _ in offered:
        versions[batch.observation[0, 0, 0]].append(batch.version)
    assert len(versions) == 3
    assert all(seen == sorted(seen) and seen[-1] > seen[0] for seen in versions.values())
    assert all(accepted == (lag <= 4) for _, lag, accepted in offered)
    rows = metrics(result.run_dir)
    assert max(row["lag/max"] for row in rows) <= 4
    dropped = sum(batch.steps for batch, _, accepted in offered if not accepted)
    assert rows[-1]["lag/dropped_steps"] == dropped > 0


def test_workers_that_outrun_the_learner_are_held_back(offered, monkeypatch, capfd):
    update = Learner.update
    monkeypatch.setattr(Learner, "update", lambda *given: time.sleep(0.1) or update(*given))
    train("Noise", workers=1, steps=64 * 20)
    assert max(lag for _, lag, _ in offered) == 1
    assert "The learner limits this run" in capfd.readouterr().err


def test_an_exit_and_a_hang_cost_two_restarts(tmp_path, capfd):
    kwargs = {"folder": str(tmp_path), "faults": ["exit", "hang"]}
    result = train("Faulty", env_kwargs=kwargs, workers=1, steps=640, sampling={"timeout": 6})
    assert (result.status, result.worker_restarts) == ("FINISHED", 2)
    assert "raise sampling.timeout" in capfd.readouterr().err


def test_an_environment_that_always_raises_fails_with_its_own_traceback():
    with pytest.raises(dist_pg.TrainingError, match="3 times") as raised:
        train("Broken", workers=1)
    assert 'raise ZeroDivisionError("the gearbox is missing")' in str(raised.value)
    assert raised.value.result.status == "FAILED"


def test_a_nan_on_a_worker_is_reported_at_once():
    with pytest.raises(dist_pg.TrainingError, match=r"Worker 0, step 50: .* reward") as raised:
        train("Poisoned", env_kwargs={"field": "reward"}, workers=1)
    assert raised.value.result.worker_restarts == 0
    assert np.isfinite(dist_pg.load(raised.value.result.run_dir).value([1]))


@pytest.mark.parametrize(
    "settings",
    [
        {"estimator": "causal-mc", "update": "trpo"},
        {"estimator": "reinforce", "update": "adam", "learner.baseline": "optimal"},
        {"policy.memory": 4, "sampling.whole_episodes": True},
    ],
    ids=str,
)
def test_whole_episodes_and_memory_run_on_workers(settings):
    assert train("Ragged", workers=1, steps=300, **settings).lag_mean > 0
