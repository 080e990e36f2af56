"""A run known only to MLflow: fetching it, and keeping two attempts from writing to it."""

import shutil
import time
from pathlib import Path

import pytest

import dist_pg
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import mlflow_run, sender, store, tracker
from dist_pg.tracking.mlflow_run import MlflowRun
from tests.support import SMALL, flags, learn, spawn, toy, wait_until


@pytest.fixture(autouse=True)
def client(mlflow_url, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    return store.connect(mlflow_url)


def tracked(**settings):
    return learn("Counting", **{"steps": 128, "tracking_uri": None} | settings)


def test_evaluate_load_and_resume_work_from_the_id_once_the_folder_is_gone(command, client):
    first = tracked()
    value = dist_pg.load(first.run_dir).value([1])
    shutil.rmtree("runs")
    assert command("evaluate", first.run_id, "--json").json["return_mean"] == 3
    assert dist_pg.load(first.run_id).value([1]) == value
    assert command("status", first.run_id, "--json").json["env_steps"] == 128
    assert not Path("runs").exists()
    assert command("resume", first.run_id, "--steps", 1).status == 2
    assert not list(Path("runs").iterdir())
    resumed = command("resume", first.run_id, "--steps", 256, "--device", "cpu", "--json").json
    assert (resumed["run_id"], resumed["updates"]) == (first.run_id, 4)
    assert len(client.get_metric_history(first.run_id, "lag/mean")) == 4


def test_mlflow_keeps_a_bounded_number_of_checkpoints_and_a_damaged_one_gives_way(command, client):
    first = tracked(steps=64, run={"keep_checkpoints": 2})
    for steps in (128, 192):
        command("resume", first.run_dir, "--steps", steps)
    assert len(client.list_artifacts(first.run_id, "checkpoints")) == 2
    shutil.rmtree("runs")
    *_, slot = MlflowRun.get(client, first.run_id).checkpoints
    Path(slot).write_bytes(b"half")
    client.log_artifact(first.run_id, slot, "checkpoints")
    assert "damaged; using step-000000000000128" in command("evaluate", first.run_id).err


def test_a_folder_is_refused_once_its_run_has_gone_on_elsewhere(command):
    first = tracked(out="a")
    Path("a").rename("old")
    command("resume", first.run_id, "--steps", 256)
    done = command("resume", "old", "--steps", 512)
    assert done.status == 2
    assert first.run_id in done.err


def test_a_key_picks_the_run_up_with_the_same_settings_only(client):
    key = {"run": {"key": "job'; --"}}
    first = tracked(**key)
    shutil.rmtree("runs")
    again = tracked(steps=256, **key)
    assert (again.run_id, again.updates) == (first.run_id, 4)
    assert len(client.get_metric_history(first.run_id, "lag/mean")) == 4
    with pytest.raises(dist_pg.InputError, match="another 'gamma'"):
        tracked(gamma=0.5, **key)


def test_a_live_run_is_not_resumed_and_a_killed_one_is_stale(command, monkeypatch, client):
    arguments = [toy("Sleepy"), "--set", "env_kwargs.seconds=0.005", "--out", "a", *flags(SMALL)]
    run = spawn("train", *arguments)
    try:
        folder = RunFolder(Path("a"))
        run_id = wait_until(lambda: (link := folder.read_link()) and link.run_id)
        wait_until(lambda: MlflowRun.get(client, run_id).checkpoints)
        assert command("status", "--json").json == {"runs": []}
        assert command("status", "a", "--json").json["status"] == "RUNNING"
        client.set_tag(run_id, mlflow_run.RUN_DIR_TAG, "on another machine")
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3600)  # another clock
        assert "still training" in command("resume", run_id).err
        shutil.copytree("a", "copy", ignore=shutil.ignore_patterns(".*"))
        assert "still training" in command("resume", "copy").err
    finally:
        run.kill()
        run.communicate()
    assert command("status", "a", "--json").json["status"] == "STALE"
    monkeypatch.setattr(mlflow_run, "STALE_SECONDS", 1)
    assert command("status", run_id, "--json").json["status"] == "STALE"
    assert command("resume", run_id, "--steps", 64, "--json").json["status"] == "FINISHED"


def test_a_superseded_attempt_stops_itself_and_leaves_the_status_alone(client, monkeypatch):
    send = tracker.Tracker._send_curves

    def then_take_over(self):
        is_done = send(self)
        client.set_tag(self.run_id, mlflow_run.ATTEMPT_TAG, "1")
        client.set_tag(self.run_id, mlflow_run.OWNER_TAG, "another")
        return is_done

    monkeypatch.setattr(sender, "_SEND_SECONDS", 0.1)
    monkeypatch.setattr(tracker.Tracker, "_send_curves", then_take_over)
    with pytest.raises(dist_pg.TrainingError, match="taken this run over") as raised:
        learn("Sleepy", env_kwargs={"seconds": 0.001}, steps=100_000, tracking_uri=None)
    assert client.get_run(raised.value.result.run_id).info.status == "RUNNING"
