import importlib.metadata
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import dist_pg
from dist_pg.tracking import lookup, store
from tests.support import NO_EPILOGUE, learn, train

SEEN = [0.6, 0.8, 4]


def test_a_version_stays_what_was_registered_and_works_as_a_run(command, mlflow_url, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    result = learn("Pendulum-v1", steps=64, tracking_uri=mlflow_url)
    action = dist_pg.load(result).act(SEEN)
    first = command("export", result.run_dir, "--register", "swing", "--json").json["model"]
    dist_pg.resume(result, steps=512)
    second = command("export", result.run_id, "--register", "swing", "--json").json["model"]
    assert (first, second) == ("models:/swing/1", "models:/swing/2")
    store.connect(mlflow_url).set_registered_model_alias("swing", "champion", "1")
    for name in first, "models:/swing@champion":
        assert dist_pg.load(name).act(SEEN) == action
    assert (
        dist_pg.load("models:/swing/latest").act(SEEN) == dist_pg.load(result).act(SEEN) != action
    )
    assert dist_pg.evaluate(first, 2, baseline="models:/swing@champion").lead_mean == 0
    assert command("status", first, "--json").json["run_id"] == result.run_id
    borrowing = {"init_from": first, "teacher": second, "tracking_uri": mlflow_url}
    assert learn("Pendulum-v1", steps=64, **borrowing).status == "FINISHED"
    assert dist_pg.resume(first, steps=576).run_id == result.run_id
    for wrong in "models:/swing/9", "models:/swing@none", "models:/other/1", "models:/swing":
        with pytest.raises(dist_pg.InputError, match=r"has no models:|should be models:"):
            dist_pg.load(wrong)

    model = mlflow.pyfunc.load_model(first)
    assert model.metadata.signature.inputs.input_names() == ["observation"]
    assert model.metadata.signature.outputs.inputs[0].shape == (-1, 1)
    for dtype in np.float32, np.float64:
        np.testing.assert_allclose(model.predict(np.array([SEEN], dtype)), [action], atol=1e-6)


def test_one_of_several_policies_is_registered_with_its_run(command):
    result = train("mpe2.simple_tag_v4:parallel_env", steps=64, tracking_uri=None, **NO_EPILOGUE)
    assert command("export", result.run_dir, "--register", "tag").status == 2
    done = command("export", result.run_dir, "--register", "tag", "--policy", "agent", "--json")
    assert dist_pg.evaluate(done.json["model"], 2) == dist_pg.evaluate(result, 2)
    assert command("export", result.run_dir, "--register", "a/b", "--policy", "agent").status == 2


def test_a_lookup_outlasts_a_busy_server(proxy):
    result, faults = learn("Counting", steps=64, tracking_uri=proxy.url), ["refuse"]
    proxy.fault = lambda path: faults.pop() if faults else None
    assert lookup.in_mlflow(result.run_id, proxy.url).id == result.run_id and not faults


def test_a_store_of_another_schema_is_named(command):
    result = learn("Counting", steps=64, tracking_uri=None)
    Path("other.db").write_bytes(Path("runs/mlflow.db").read_bytes())
    with closing(sqlite3.connect("other.db")) as tables, tables:
        tables.execute("UPDATE alembic_version SET version_num = 'a later one'")
    done = command("evaluate", result.run_id, "--tracking-uri", "sqlite:///other.db")
    assert done.status == 2 and "Another version of MLflow" in done.err and "other.db" in done.err


def test_a_plugins_scheme_is_taken_once_it_is_installed(monkeypatch, tmp_path):
    uri = "azureml://example.invalid/workspace"
    with pytest.raises(dist_pg.InputError, match="installed MLflow plugin"):
        store.choose_uri(uri)
    (about := tmp_path / "plugin-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[mlflow.tracking_store]\nazureml = plugin:Store\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.metadata.version("plugin") == "1"
    assert store.choose_uri(uri) == uri and store.is_shared(uri)
