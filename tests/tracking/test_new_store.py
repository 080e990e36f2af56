import sqlite3
from contextlib import chdir, closing

import pytest
from mlflow import MlflowClient

from dist_pg.tracking import new_store, store


def tables(file):
    """SQLAlchemy writes a table's constraints in no fixed order."""
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL")
        schema = {
            name: sorted(line.strip(" ,\t") for line in sql.split("\n")) for name, sql in rows
        }
        return schema, database.execute("SELECT * FROM alembic_version").fetchall()


def test_a_copied_store_is_what_mlflow_would_have_made(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    MlflowClient(store.sqlite_uri(tmp_path / "by_mlflow.db"))
    for project in ("first", "second"):
        (tmp_path / project).mkdir()
        with chdir(project):
            client = store.connect(store.sqlite_uri(file := tmp_path / project / "mlflow.db"))
        assert tables(file) == tables(tmp_path / "by_mlflow.db")
        assert [each.name for each in client.search_experiments()] == ["Default"]
        assert project in client.get_experiment("0").artifact_location
        store.experiment_id(client, store.sqlite_uri(file), f"of the {project}")
        monkeypatch.setattr(new_store, "_migrate", lambda _: pytest.fail("It migrated again."))
    assert b"/first/" not in file.read_bytes()


def test_a_store_is_made_where_nothing_can_be_cached(tmp_path, monkeypatch):
    (tmp_path / "cache").write_text("a file, and no folder")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    client = store.connect(store.sqlite_uri(tmp_path / "mlflow.db"))
    assert client.create_run("0").info.status == "RUNNING"
