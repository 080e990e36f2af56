"""A run stays one run, with its own curves: after a move, a deletion in MLflow, or a crash."""

import math
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from mlflow.tracking._tracking_service import utils as mlflow_utils

import dist_pg
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import mlflow_run, sender, store
from dist_pg.tracking.mlflow_run import MlflowRun
from tests.support import SAMPLES, SMALL, flags, learn, metrics, train, wait_until


def steps_in_mlflow(uri, run_id):
    return sorted(each.step for each in store.connect(uri).get_metric_history(run_id, "lag/mean"))


def latest_points(uri, run_id, name):
    history = store.connect(uri).get_metric_history(run_id, name)
    latest = {each.step: each.value for each in sorted(history, key=lambda each: each.timestamp)}
    return {step: value for step, value in latest.items() if not math.isnan(value)}


@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_project_that_has_moved_keeps_its_run_and_its_store(tmp_path, how):
    (old := tmp_path / "old").mkdir()
    os.chdir(old)
    first = train("Counting", steps=128, out="runs/x", tracking_uri=None)
    os.chdir(new := Path(how(old, tmp_path / "new place")))
    mlflow_utils._artifact_repos_cache.clear()  # as in a new process
    before = sorted(old.rglob("*"))
    assert dist_pg.resume("runs/x", steps=192).run_id == first.run_id
    assert dist_pg.resume(first.run_id, steps=256).run_dir == str(new / "runs/x")
    shutil.rmtree("runs/x")
    assert dist_pg.evaluate(first.run_id).return_mean == 3
    assert steps_in_mlflow(store.choose_uri(None), first.run_id) == [64, 128, 192, 256]
    assert sorted(old.rglob("*")) == before


@pytest.mark.parametrize("what", ["run", "experiment"])
def test_what_was_deleted_in_mlflow_syncs_again(mlflow_url, what):
    client, run = store.connect(mlflow_url), {"experiment": f"binned {what}"}
    first = learn("Counting", steps=128, tracking_uri=mlflow_url, run=run)
    if what == "run":
        client.delete_run(first.run_id)
    else:
        client.delete_experiment(client.get_run(first.run_id).info.experiment_id)
    assert dist_pg.resume(first, steps=192).run_id == first.run_id
    assert steps_in_mlflow(mlflow_url, first.run_id) == [64, 128, 192]
    assert client.get_run(first.run_id).info.lifecycle_stage == "active"


@pytest.mark.parametrize("folder_is_lost", [False, True])
def test_the_curves_show_nothing_of_training_that_a_crash_has_undone(
    mlflow_url, monkeypatch, folder_is_lost, command
):
    def save_early_only(checkpoint, folder, save=checkpoints.save):
        if checkpoint.state.env_steps <= 128:
            save(checkpoint, folder)

    settings = {"tracking_uri": mlflow_url, "run": {"checkpoint_every": 0}}
    with monkeypatch.context() as crashing:
        crashing.setattr(checkpoints, "save", save_early_only)
        crashing.setattr(time, "time", lambda now=time.time: now() + 3600)  # a clock that is ahead
        lost = [lambda run: run.log({"try": 1, "first only": 1})]
        first = learn("Counting", steps=384, callbacks=lost, **settings)
    if folder_is_lost:
        shutil.rmtree(first.run_dir)
    again = {"callbacks": [lambda run: run.log({"try": 2})], "env_kwargs": {"length": 2}}
    resumed = dist_pg.resume(first.run_id, steps=256, tracking_uri=mlflow_url, **again)

    wanted = {64: 1, 128: 1, 192: 2, 256: 2}
    assert latest_points(mlflow_url, first.run_id, "try") == wanted
    assert latest_points(mlflow_url, first.run_id, "first only") == {64: 1, 128: 1}
    on_disk = [(row["step"], row["try"]) for row in metrics(resumed.run_dir) if "try" in row]
    assert on_disk == list(wanted.items())[2 * folder_is_lost :]
    for run in first.run_id, resumed.run_dir:
        [row] = command("compare", run, "--tracking-uri", mlflow_url, "--json").json["groups"]
        assert row["iqm"] == 2


@pytest.mark.parametrize("fault", ["slow", "refuse"])
def test_heartbeat_and_checkpoints_wait_for_no_artifact(proxy, mlflow_url, monkeypatch, fault):
    monkeypatch.setattr(sender, "_SEND_SECONDS", 0.1)
    client, is_met, is_over = store.connect(mlflow_url), threading.Event(), threading.Event()

    def obstruct(path):
        if "bad.txt" in path and not is_over.is_set():
            is_met.set()
            if fault == "refuse":
                return fault
            is_over.wait(60)
        return None

    def watch(run):
        folder = RunFolder(Path("run"))
        if run.updates == 1:
            folder.artifacts.mkdir()
            (folder.artifacts / "bad.txt").touch()
            assert is_met.wait(60)
        if run.updates == 3:
            latest = lambda: MlflowRun.get(client, folder.read_link().run_id)  # noqa: E731
            wait_until(lambda: "128" in str(latest().checkpoints), 15)
            beat = latest().tags[mlflow_run.HEARTBEAT_TAG]
            wait_until(lambda: latest().tags[mlflow_run.HEARTBEAT_TAG] != beat, 15)
            is_over.set()

    proxy.fault = obstruct
    settings = {"callbacks": [watch], "run.checkpoint_every": 0, "out": "run"}
    run_id = learn("Counting", steps=192, tracking_uri=proxy.url, **settings).run_id
    assert "bad.txt" in [file.path for file in client.list_artifacts(run_id)]


def test_one_dropped_call_is_no_outage(proxy, capfd):
    dropped = []
    proxy.fault = lambda path: not dropped and not dropped.append(path) and "refuse"
    assert learn("Counting", steps=64, tracking_uri=proxy.url).run_id
    assert dropped
    assert "warning" not in capfd.readouterr().err


def test_on_databricks_the_experiment_is_a_path(mlflow_url, monkeypatch):
    monkeypatch.setattr(store, "is_databricks", lambda uri: True)
    result = learn("Pendulum-v1", steps=64, tracking_uri=mlflow_url)
    client = store.connect(mlflow_url)
    experiment = client.get_experiment(client.get_run(result.run_id).info.experiment_id)
    assert experiment.name == "/Shared/dist_pg"


def test_a_database_that_moves_alone_keeps_its_artifacts_where_they_are(tmp_path):
    first = learn("Counting", steps=64, tracking_uri="sqlite:///old/mlflow.db")
    Path("new/mlflow-artifacts").mkdir(parents=True)
    shutil.copy("old/mlflow.db", "new")
    run = store.connect(store.choose_uri("sqlite:///new/mlflow.db")).get_run(first.run_id)
    assert run.info.artifact_uri.startswith((tmp_path / "old").as_uri())


def test_a_clones_epochs_do_not_hide_the_steps_of_its_training(mlflow_url, command):
    dataset = SAMPLES / "dataset-format-1"
    options = "--epochs=9", f"--tracking-uri={mlflow_url}", "--json", *flags(SMALL)
    clone = command("imitate", dataset, *options).json
    shutil.rmtree(clone["run_dir"])
    dist_pg.resume(clone["run_id"], steps=128, tracking_uri=mlflow_url)
    assert steps_in_mlflow(mlflow_url, clone["run_id"]) == [64, 128]


def test_a_damaged_row_of_metrics_costs_only_itself(mlflow_url):
    first = learn("Counting", steps=192)
    file = Path(first.run_dir, "metrics.jsonl")
    file.write_bytes(file.read_bytes().replace(b'"step": 128', b"\0\0\xff"))
    run_id = dist_pg.resume(first, steps=256, tracking_uri=mlflow_url).run_id
    assert steps_in_mlflow(mlflow_url, run_id) == [64, 192, 256]
