"""A new SQLite store, as a copy of an empty one.

MLflow makes its tables by dozens of migrations, which take seconds and wait for the disk hundreds
of times. So they run in memory, and once for each version of MLflow.
"""

import importlib.metadata
import shutil
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from filelock import FileLock


def create(database: Path) -> None:
    """The file appears whole or not at all."""
    partial = database.with_name(f".{database.name}.partial")
    try:
        shutil.copyfile(_empty_store(), partial)
    except OSError:  # The user may have no folder for caches.
        _migrate(partial)
    partial.replace(database)


def _empty_store() -> Path:
    import platformdirs

    folder = platformdirs.user_cache_path("dist_pg", ensure_exists=True)
    file = folder / f"mlflow-{importlib.metadata.version('mlflow')}.db"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            _migrate(partial := file.with_suffix(".partial"))
            partial.replace(file)
    return file


def _migrate(file: Path) -> None:
    from mlflow import MlflowClient

    name = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
    file.write_bytes(b"")
    with closing(sqlite3.connect(name, uri=True)) as memory, closing(sqlite3.connect(file)) as disk:
        MlflowClient(f"sqlite:///{name}&uri=true")
        # This experiment names the current folder. MLflow adds it again where it is missing.
        memory.executescript("PRAGMA secure_delete = ON; DELETE FROM experiments")
        memory.backup(disk)
