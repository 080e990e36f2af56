"""The SQL that mends a moved store, on the tables of the installed MLflow."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dist_pg.tracking import moved_store, store
from dist_pg.tracking.mlflow_run import RUN_DIR_TAG


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """A store with one run, which has an artifact and a folder."""
    folder = tmp_path_factory.mktemp("old")
    (folder / "run").mkdir()
    client = store.connect(uri := store.sqlite_uri(folder / "mlflow.db"))
    tags = {RUN_DIR_TAG: str(folder / "run")}
    run = client.create_run(store.experiment_id(client, uri, "mine"), tags=tags)
    client.log_text(run.info.run_id, "kept", "note.txt")
    return folder


@pytest.fixture
def database(old, tmp_path):
    return Path(shutil.copytree(old, tmp_path / "new place")) / "mlflow.db"


def change(database, statement):
    with closing(sqlite3.connect(database)) as tables, tables:
        tables.execute(statement)


def contents(database):
    with closing(sqlite3.connect(database)) as tables:
        return list(tables.iterdump())


def the_run(database):
    client = store.connect(store.sqlite_uri(database))
    experiment = client.get_experiment_by_name("mine")
    [run] = client.search_runs([experiment.experiment_id])
    return experiment, run


def test_mlflow_finds_the_experiment_the_artifacts_and_the_folder_in_their_new_place(
    database, caplog
):
    experiment, run = the_run(database)
    artifacts = database.with_name(moved_store.ARTIFACTS).as_uri()
    assert experiment.artifact_location == artifacts
    assert run.info.artifact_uri == f"{artifacts}/{run.info.run_id}/artifacts"
    assert run.data.tags[RUN_DIR_TAG] == str(database.with_name("run"))
    assert "moved" not in caplog.text


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE experiments RENAME COLUMN artifact_location TO place",
        "ALTER TABLE tags RENAME TO labels",
    ],
)
def test_tables_of_another_form_are_left_as_they_are(database, caplog, statement):
    change(database, statement)
    before = contents(database)
    moved_store.follow(database)
    assert contents(database) == before
    assert "its paths stay as they were" in caplog.text


def test_a_failure_half_way_is_undone_and_the_store_still_opens(old, database, caplog):
    change(database, "CREATE TRIGGER no BEFORE UPDATE ON tags BEGIN SELECT RAISE(FAIL, 'no'); END")
    before = contents(database)
    _, run = the_run(database)
    assert run.info.artifact_uri.startswith(old.as_uri())
    assert contents(database) == before
    assert "its paths stay as they were" in caplog.text
