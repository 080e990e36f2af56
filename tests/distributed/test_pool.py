import itertools
import os
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import ray
import torch
from ray._private.internal_api import memory_summary
from ray.experimental import get_local_object_locations

import dist_pg
from dist_pg.commands import _handles
from dist_pg.commands.scale import scale
from dist_pg.commands.stop import stop
from dist_pg.distributed import crew, messages
from dist_pg.distributed.connection import Connection
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.pool import WorkerPool
from dist_pg.experience.delivery import Delivery
from dist_pg.learning.learner import Learner
from dist_pg.progress.receipt import Receipt
from dist_pg.trainer import watch
from tests.support import (
    NO_EPILOGUE,
    SMALL,
    assignment,
    by_lane,
    has_trained,
    learn,
    metrics,
    newest,
    parts,
    wait_until,
)
from tests.toys import Counting, first_to_claim

pytestmark = pytest.mark.usefixtures("connection")


def pool_for(shared, connection):
    return WorkerPool(Hiring.of(shared, connection), shared.config)


@pytest.fixture
def offered(monkeypatch):
    """Every batch that reaches the learner, with its lag then and whether it was accepted."""
    seen, receipt_of, update, versions = [], Receipt.of, Learner.update, [0]

    def note(delivery, config, *, is_accepted):
        seen.append((delivery.batches[0], versions[-1] - delivery.version, is_accepted))
        return receipt_of(delivery, config, is_accepted=is_accepted)

    def count(learner, batches):
        metrics = update(learner, batches)
        versions.append(learner.version)
        return metrics

    monkeypatch.setattr(Receipt, "of", note)
    monkeypatch.setattr(Learner, "update", count)
    return seen


def test_workers_learn_cartpole_from_stale_batches():
    settings = {"sampling.fresh_steps": 512, "learner.minibatch": 128}
    result = learn("CartPole-v1", workers=2, steps=20_000, lr=2e-3, **settings)
    assert (result.status, result.worker_restarts) == ("FINISHED", 0)
    assert result.return_mean > 70
    assert metrics(result.run_dir)[-1]["workers/alive"] == 2


@pytest.mark.parametrize(
    ("settings", "least", "most"), [({"lag": 3}, 4, 6), ({"max_lag": 0}, 0, 0)]
)
def test_lag_and_max_lag_hold_on_workers(settings, least, most):
    result = learn("Noise", workers=1, steps=64 * 20, learner={"window": 1}, **settings)
    assert least <= max(row["lag/max"] for row in metrics(result.run_dir)) <= most
    assert metrics(result.run_dir)[-1]["lag/dropped_steps"] == 0


@pytest.mark.slow
def test_no_random_stream_occurs_twice_though_a_worker_is_replaced(connection, tmp_path):
    streams = []
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        kwargs = {"folder": str(tmp_path / str(seed)), "faults": ["raise"]}
        settings = {"workers": 3, "seed": seed, "sampling.envs_per_worker": 2}
        snapshot = parts("Noise")[0].snapshot()
        shared = assignment("Faulty", env_kwargs=kwargs, **settings)
        with closing(pool_for(shared, connection)) as workers:
            deliveries = workers.deliveries(snapshot)
            batches = []
            while not (workers.restarts and workers.alive == 3):
                batches.append(next(deliveries).batches[0])
            batches += [delivery.batches[0] for delivery in itertools.islice(deliveries, 30)]
        for batch in batches:
            streams += [row.tobytes() for lane in by_lane(batch, "observation") for row in lane.T]
    assert len(set(streams)) == len(streams)


@pytest.mark.slow
def test_a_slow_worker_holds_nobody_up_and_its_late_batches_are_dropped(offered, tmp_path):
    kwargs = {"seconds": 0.002, "slow_claim": str(tmp_path)}
    sampling = {"sampling.envs_per_worker": 1, "sampling.fresh_steps": 16}
    result = learn("Sleepy", env_kwargs=kwargs, workers=3, max_lag=4, steps=3000, **sampling)
    versions = defaultdict(list)
    for batch, _, _ in offered:
        versions[batch.observation[0, 0]].append(batch.version)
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
    learn("Noise", workers=1, steps=64 * 20)
    assert max(lag for _, lag, _ in offered) == 1
    assert "The learner limits this run" in capfd.readouterr().err


@pytest.mark.slow
def test_an_exit_and_a_hang_cost_two_restarts(tmp_path, capfd):
    kwargs = {"folder": str(tmp_path), "faults": ["exit", "hang"]}
    result = learn("Faulty", env_kwargs=kwargs, workers=1, steps=640, sampling={"timeout": 6})
    assert (result.status, result.worker_restarts) == ("FINISHED", 2)
    assert "raise sampling.timeout" in capfd.readouterr().err


@pytest.mark.slow
def test_a_worker_that_hangs_is_ended_when_it_is_replaced(tmp_path):
    class Stuck(Counting):
        def act(self, action):
            if first_to_claim(tmp_path, "stuck"):
                (tmp_path / "pid").write_text(str(os.getpid()))
                time.sleep(600)
            return super().act(action)

    def look(run):
        wait_until(lambda: not psutil.pid_exists(int(Path("pid").read_text())), 20)

    result = learn(Stuck, workers=1, steps=64, callbacks=[look], sampling={"timeout": 6})
    assert result.worker_restarts == 1


def test_a_stop_gets_through_while_no_worker_answers(tmp_path):
    class Silent(Counting):
        def act(self, action):
            (tmp_path / "run/stop.request").write_text("now\n")
            time.sleep(600)

    with pytest.raises(KeyboardInterrupt) as raised:
        learn(Silent, workers=1, out="run", sampling={"timeout": 10})
    assert (raised.value.result.status, raised.value.result.worker_restarts) == ("KILLED", 0)


def test_an_environment_that_always_raises_fails_with_its_own_traceback():
    with pytest.raises(dist_pg.TrainingError, match="3 times") as raised:
        learn("Broken", env_kwargs={"at": 500}, workers=1)  # after many good batches
    assert 'raise ZeroDivisionError("the gearbox is missing")' in str(raised.value)
    assert raised.value.result.status == "FAILED"


def test_frequent_nans_on_a_worker_end_the_run_with_no_restart():
    with pytest.raises(dist_pg.TrainingError, match=r"Worker 0, step 254: .* reward") as raised:
        learn("Poisoned", env_kwargs={"field": "reward"}, workers=1)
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
    assert learn("Ragged", workers=1, steps=300, **settings).lag_mean > 0


def test_a_live_run_is_scaled_up_and_down_and_stopped(command):
    def status():
        return _handles.find("run", address=None, tracking_uri=None).report()

    def operate():
        wait_until(lambda: has_trained("run"))
        try:
            for count in (3, 2):
                scale("run", str(count), address=None, tracking_uri=None)
                wait_until(lambda: metrics("run")[-1]["workers/alive"] == count)  # noqa: B023
            return wait_until(lambda: status().bottleneck and status())
        finally:
            stop("run", address=None, tracking_uri=None)

    with ThreadPoolExecutor() as executor, pytest.raises(KeyboardInterrupt):
        operator = executor.submit(operate)
        learn("Sleepy", env_kwargs={"seconds": 0.002}, workers=1, out="run")
    live = operator.result()
    assert (live.status, live.workers_wanted, live.bottleneck) == ("RUNNING", 2, "sampling")
    assert newest("run").config.workers == 2
    assert command("status", "run", "--json").json["status"] == "KILLED"
    assert "Scaling to 3 workers" in command("logs", "run").out
    assert "KILLED" in command("scale", "run", 1).err


def test_auto_grows_while_the_learner_starves_and_shrinks_while_batches_wait(monkeypatch):
    update, counts = Learner.update, []

    def slow_once_grown(learner, batches):
        counts.append(learner.config.worker_count)
        if 3 in counts:
            time.sleep(0.5)
            if counts[-1] == 1:
                raise KeyboardInterrupt
        return update(learner, batches)

    monkeypatch.setattr(Learner, "update", slow_once_grown)
    monkeypatch.setattr(watch, "STEERING_SECONDS", 1.0)
    settings = {"workers": "auto", "cluster.max_workers": 3, "steps": 64 * 1000}
    with pytest.raises(KeyboardInterrupt):
        learn("Sleepy", env_kwargs={"seconds": 0.003}, **settings)
    assert (counts[0], max(counts), counts[-1]) == (1, 3, 1)


def test_slow_and_healthy_workers_are_left_alone():
    settings = {"sampling.envs_per_worker": 1, "sampling.fresh_steps": 8, "steps": 16}
    assert learn("Sleepy", env_kwargs={"seconds": 0.2}, workers=1, **settings).worker_restarts == 0


@pytest.mark.slow
def test_large_observations_and_a_slow_learner_spill_nothing_and_memory_stays_flat(monkeypatch):
    update, sizes = Learner.update, {}

    def measured(learner, batches):
        if learner.version in (100, 299):
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            ours = [p for p in family if p.pid == os.getpid() or "ray" in p.name().lower()]
            # Not PSS, which grows whenever a process that shares their libraries ends.
            sizes[learner.version] = sum(process.memory_info().rss for process in ours)
        return update(learner, batches)

    monkeypatch.setattr(Learner, "update", measured)
    settings = {"sampling.fresh_steps": 16, "policy.hidden": [4], "steps": 16 * 300}
    learn("Sleepy", env_kwargs={"seconds": 0, "features": 25_000}, workers=1, **settings)
    assert sizes[299] < 1.1 * sizes[100]
    summary = memory_summary(ray.get_runtime_context().gcs_address, stats_only=True)
    assert "Plasma memory usage" in summary
    assert "Spilled" not in summary


@pytest.mark.parametrize(("features", "stored"), [(1000, False), (25_000, True)])
def test_only_large_batches_and_snapshots_go_through_the_object_store(
    connection, monkeypatch, features, stored
):
    get, put, places, published = ray.get, ray.put, [], []

    def note_place(answer):
        places.append(get_local_object_locations([answer])[answer]["node_ids"])
        return get(answer)

    settings = {"env_kwargs": {"seconds": 0, "features": features}, "workers": 1}
    settings |= {"policy.hidden": [64]}
    snapshot = parts("Sleepy", **settings)[0].snapshot()
    with closing(pool_for(assignment("Sleepy", **settings), connection)) as workers:
        monkeypatch.setattr(ray, "get", note_place)
        monkeypatch.setattr(ray, "put", lambda value: published.append(value) or put(value))
        batch = next(workers.deliveries(snapshot)).batches[0]
    assert batch.observation.nbytes > 200_000  # over Ray's own limit
    assert (bool(places[-1]), bool(published)) == (stored, stored)


def test_a_worker_that_ray_kills_for_memory_is_replaced(monkeypatch):
    get, faults = ray.get, [ray.exceptions.OutOfMemoryError("The node was low on memory.")]

    def fail_once(answer):
        if isinstance(messages.unpack(found := get(answer)), Delivery) and faults:
            raise faults.pop()
        return found

    monkeypatch.setattr(ray, "get", fail_once)
    result = learn("Noise", workers=1, steps=128)
    assert (result.status, result.worker_restarts) == ("FINISHED", 1)


def test_set_env_reaches_workers_that_join_or_are_replaced_and_a_resumed_runs(offered, tmp_path):
    lock, stages = threading.Lock(), []  # A callback may hold what cannot be pickled.

    def script(run):
        alive, restarts = run.metrics["workers/alive"], run.metrics["workers/restarts"]
        if run.updates == 1:
            run.set_env(level=3)
        elif not stages and run.metrics["episode/return"] == 6:
            stages.append(len(offered))
            run.set(workers=2)
        elif alive == 2 and not restarts:
            (tmp_path / "poison").mkdir(exist_ok=True)
        elif alive == 2 and lock.acquire(blocking=False):
            run.set(steps=run.env_steps + 640)

    kwargs = {"poison": str(tmp_path / "poison")}
    result = learn("Levelled", env_kwargs=kwargs, workers=1, callbacks=[script], steps="1G")
    dist_pg.resume(result, steps=result.env_steps + 128, workers=1, callbacks=[])
    assert (result.status, result.worker_restarts) == ("FINISHED", 1)
    assert all((batch.observation == 3).all() for batch, _, _ in offered[stages[0] + 1 :])


def test_local_classes_and_lambdas_reach_the_workers():
    class Network(torch.nn.Linear):
        def __init__(self, shape):
            super().__init__(shape[0], 3)

    def doubled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)

    settings = SMALL | NO_EPILOGUE | {"workers": 1, "steps": 128, "policy.network": Network}
    lock = threading.Lock()  # Only the learner needs the loss, so this need not be pickled.
    settings["learner.extra_loss"] = lambda batch: lock and 0
    result = dist_pg.train(lambda: Counting(), wrappers=[doubled], tracking_uri="none", **settings)
    assert result.return_mean == 6


def test_workers_share_the_environments_out_again_and_those_with_room_take_the_rest(monkeypatch):
    """The cluster has room for three."""
    monkeypatch.setattr(crew, "_PENDING_SECONDS", 1.0)
    settings = {"sampling.envs_per_worker": None, "sampling.envs": 10, "workers": 2}
    shared = assignment("Sleepy", env_kwargs={"seconds": 0}, **settings)
    snapshot, shares = parts("Sleepy", env_kwargs={"seconds": 0})[0].snapshot(), {}

    def shares_become(expected):
        shares.clear()
        for delivery in itertools.islice(workers.deliveries(snapshot), 100_000):
            [batch] = delivery.batches
            shares[batch.observation[0, 0]] = batch.opens_lane.sum()  # by process id
            if sorted(shares.values()) == expected:
                return True
        return False

    with closing(pool_for(shared, Connection(embedded=False, worker_variables={}))) as workers:
        assert shares_become([5, 5])
        workers.resize(shared.config.changed(workers=5))
        assert shares_become([3, 3, 4])
        workers.resize(shared.config.changed(workers=1))
        assert shares_become([10])
