import mlflow
import pytest

from dist_pg.tracking import store


def test_a_store_whose_making_was_cut_short_does_not_block_the_next_run(tmp_path, monkeypatch):
    def half_made(uri):
        store.sqlite_file(uri).write_text("half of the tables")
        raise KeyboardInterrupt

    uri = store.sqlite_uri(tmp_path / "mlflow.db")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(mlflow, "MlflowClient", half_made)
        store.connect(uri)
    assert store.connect(uri).create_run("0").info.status == "RUNNING"
