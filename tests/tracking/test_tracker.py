import json
from pathlib import Path

import pytest

import dist_pg
from dist_pg.config import yaml_text
from dist_pg.storage.run_folder import Link, RunFolder
from dist_pg.tracking import sender, store
from tests.support import SMALL, flags, learn, metrics, spawn, train, wait_until


def history(uri, run_id, name):
    points = store.connect(uri).get_metric_history(run_id, name)
    return sorted((point.step, point.value) for point in points)


def on_disk(run_dir, name):
    return [(row["step"], pytest.approx(row[name])) for row in metrics(run_dir) if name in row]


def test_mlflow_gets_params_versions_metrics_and_the_whole_config(mlflow_url):
    kwargs = {"note": "x" * 7000, "dist@goal": "'; DROP TABLE runs; --"}
    result = train("Counting", steps=64 * 70, env_kwargs=kwargs, tracking_uri=mlflow_url)
    client = store.connect(mlflow_url)
    run = client.get_run(result.run_id)
    assert run.info.status == "FINISHED"
    assert (run.data.params["estimator"], run.data.params["learner.minibatch"]) == ("causal", "64")
    assert {"version.mujoco", "version.torch", "device"} <= run.data.tags.keys()
    expected = """episode/return episode/length lag/mean lag/max weights/ess weights/truncated
        speed/steps_per_s workers/alive waiting/learner waiting/workers"""
    assert set(expected.split()) <= run.data.metrics.keys()
    assert history(mlflow_url, result.run_id, "lag/mean") == on_disk(result.run_dir, "lag/mean")
    artifact = client.download_artifacts(result.run_id, "config.yaml", ".")
    assert yaml_text.read(Path(artifact))["env_kwargs"] == kwargs


def test_a_run_id_finds_the_run_and_resume_stays_in_it(mlflow_url, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    first = train("Counting", steps=128, tracking_uri=None)
    resumed = command("resume", first.run_id, "--steps", 256, "--json").json
    assert resumed["run_id"] == first.run_id
    steps = [step for step, _ in history(mlflow_url, first.run_id, "episode/return")]
    assert steps == [64, 128, 192, 256]
    assert command("evaluate", first.run_id, "--json").json["return_mean"] == 3
    assert dist_pg.load(first.run_id).act([0]) in (0, 1)
    assert command("evaluate", "0" * 32).status == 2


def test_a_crash_is_recorded_as_failed(mlflow_url):
    with pytest.raises(ZeroDivisionError) as raised:
        learn("Broken", tracking_uri=mlflow_url)
    assert store.connect(mlflow_url).get_run(raised.value.result.run_id).info.status == "FAILED"


def test_refused_calls_and_lost_answers_lose_and_double_nothing(proxy, mlflow_url):
    faults = [None, "refuse", "lose"]

    def fault(path):
        if path.endswith("log-batch") and faults:
            return faults.pop(0)
        return "lose" if path.endswith("runs/create") else None

    proxy.fault = fault
    result = learn("Counting", steps=64 * 40, tracking_uri=proxy.url, run={"experiment": "flaky"})
    client = store.connect(mlflow_url)
    [run] = client.search_runs([client.get_experiment_by_name("flaky").experiment_id])
    assert (run.info.run_id, run.info.status) == (result.run_id, "FINISHED")
    assert history(mlflow_url, result.run_id, "lag/mean") == on_disk(result.run_dir, "lag/mean")


@pytest.mark.parametrize("fault", ["refuse", "lose"])
def test_points_from_an_outage_arrive_once_while_the_run_goes_on(
    proxy, mlflow_url, monkeypatch, fault
):
    monkeypatch.setattr(sender, "_SEND_SECONDS", 0.1)
    failed = []

    def points():
        link = RunFolder(Path("run")).read_link()
        return history(mlflow_url, link.run_id, "lag/mean") if link and link.run_id else []

    def outage(run):
        if run.updates == 1:
            wait_until(points)
            proxy.fault = fail
        elif run.updates == 2:
            wait_until(lambda: len(failed) >= 3, 20)
            proxy.fault = lambda path: None
            wait_until(lambda: len(points()) == 2, 20)

    def fail(path):
        if path.endswith("log-batch"):
            failed.append(path)
            return fault
        return None

    learn("Counting", steps=192, out="run", tracking_uri=proxy.url, callbacks=[outage])
    assert points() == on_disk("run", "lag/mean")


@pytest.mark.parametrize("fault", ["refuse", "hang"])
def test_training_ends_without_mlflow_and_resume_sends_the_points(proxy, command, capfd, fault):
    proxy.fault = lambda path: fault
    result = learn("Counting", steps=640, tracking_uri=proxy.url, run={"flush_timeout": 1.5})
    assert (result.status, result.run_id) == ("FINISHED", None)
    assert "sends the rest" in capfd.readouterr().err
    proxy.fault = lambda path: None
    run_id = command("resume", result.run_dir, "--json").json["run_id"]
    assert history(proxy.url, run_id, "lag/mean") == on_disk(result.run_dir, "lag/mean")


@pytest.mark.slow
def test_four_runs_start_at_once_on_a_new_sqlite_file(tmp_path):
    arguments = "train", "CartPole-v1", "--steps", 64, "--json", *flags(SMALL)
    outputs = [run.communicate() for run in [spawn(*arguments) for _ in range(4)]]
    warnings = [line for _, err in outputs for line in err.splitlines() if "warning" in line]
    assert all("than a random one" in line for line in warnings), outputs
    assert len({json.loads(out)["run_dir"] for out, _ in outputs}) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    client = store.connect(store.choose_uri(None))
    [experiment] = client.search_experiments(filter_string="name != 'Default'")
    assert [run.info.status for run in client.search_runs([experiment.experiment_id])] == [
        "FINISHED"
    ] * 4


def test_a_password_is_neither_stored_nor_shown(proxy, capfd):
    proxy.fault = lambda path: "refuse"
    uri = proxy.url.replace("://", "://me:hunter2@")
    result = learn("Counting", steps=64, tracking_uri=uri, run={"flush_timeout": 0.5})
    files = [path for path in Path(result.run_dir).rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in files)
    shown = capfd.readouterr().err
    assert "MLflow at" in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize("password", ["plain", "a/b+c=", "a@b", "a:b"])
def test_any_password_is_taken_out_of_a_uri(password):
    assert store.without_password(f"postgresql://me:{password}@db:5/x") == "postgresql://me@db:5/x"


def test_a_broken_artifact_store_costs_neither_metrics_nor_status_nor_the_exit(proxy, mlflow_url):
    proxy.fault = lambda path: "refuse" if "artifacts" in path else None
    result = train("Counting", steps=128, tracking_uri=proxy.url, run={"flush_timeout": 8})
    assert store.connect(mlflow_url).get_run(result.run_id).info.status == "FINISHED"
    assert len(history(mlflow_url, result.run_id, "lag/mean")) == 2


def test_a_job_fails_if_mlflow_goes_away_before_it_has_the_end(proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv(store.JOB_FALLBACK, proxy.url)
    monkeypatch.setenv("HOME", str(tmp_path))
    proxy.fault = lambda path: "refuse" if path.endswith("runs/update") and trained() else None

    def trained():
        return any(file.stat().st_size for file in tmp_path.rglob("metrics.jsonl"))

    with pytest.raises(dist_pg.TrainingError, match="MLflow has not taken"):
        learn("Counting", steps=128, tracking_uri=None, run={"flush_timeout": 0.1})


def test_a_store_that_lacks_the_run_or_has_deleted_its_experiment_gets_it_anew(mlflow_url, command):
    client = store.connect(mlflow_url)
    client.delete_experiment(client.create_experiment("deleted"))
    first = learn("Counting", steps=128, out="a", run={"experiment": "deleted"})
    RunFolder(Path("a")).write_link(Link(key="ab", run_id="0" * 32, sent_bytes=99))
    run_id = command("resume", "a", "--tracking-uri", mlflow_url, "--json").json["run_id"]
    assert history(mlflow_url, run_id, "lag/mean") == on_disk(first.run_dir, "lag/mean")


def test_a_users_tags_keep_their_names_and_ours_make_way(mlflow_url):
    tags = {"device": "robot 7", "attempt": "second try", "failure": "none", "version.torch": "x"}
    first = learn("Counting", steps=64, tracking_uri=mlflow_url, run={"tags": tags})
    dist_pg.resume(first, steps=128)
    found = store.connect(mlflow_url).get_run(first.run_id).data.tags
    assert {name: found[name] for name in tags} == tags
    assert (found["dist_pg.device"], found["dist_pg.attempt"]) == ("cpu", "1")
    with pytest.raises(dist_pg.InputError, match="needs another name"):
        learn("Counting", run={"tags": {"dist_pg.key": "mine"}})


def test_what_mlflow_refuses_is_named_and_holds_up_nothing_else(mlflow_url, monkeypatch, capfd):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, RunTag

    log_batch = MlflowClient.log_batch

    def with_names_that_it_refuses(client, run_id, metrics=(), params=(), tags=()):
        def key(item):
            return "../" if item.key in ("bad", "gamma") else item.key

        return log_batch(
            client,
            run_id,
            [Metric(key(each), each.value, each.timestamp, each.step) for each in metrics],
            [Param(key(each), each.value) for each in params],
            [RunTag(key(each), each.value) for each in tags],
        )

    monkeypatch.setattr(MlflowClient, "log_batch", with_names_that_it_refuses)
    own = {"callbacks": [lambda run: run.log({"bad": 1, "good": 1})], "tracking_uri": mlflow_url}
    result = learn("Counting", steps=128, run={"tags": {"bad": "1", "good": "1"}}, **own)
    run, shown = store.connect(mlflow_url).get_run(result.run_id), capfd.readouterr().err
    assert (run.info.status, run.data.tags["good"], run.data.params["seed"]) == (
        "FINISHED",
        "1",
        "0",
    )
    assert history(mlflow_url, result.run_id, "good") == [(64, 1), (128, 1)]
    for what in ("the metric 'bad'", "the tag 'bad'", "the setting gamma"):
        assert shown.count(f"MLflow refuses {what}") == 1
    assert "waits on disk" not in shown
