"""A SQLite store that has been moved, with its artifacts beside it.

MLflow keeps absolute paths and has no call to change them, so this is done in its tables. They are
no public interface, and where they have changed, the store is left as it is.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from dist_pg.storage.files import moved
from dist_pg.tracking.mlflow_run import RUN_DIR_TAG

ARTIFACTS = "mlflow-artifacts"

log = logging.getLogger(__name__)


def follow(database: Path) -> None:
    try:
        _follow(database)
    except sqlite3.Error as error:  # The transaction has been rolled back.
        log.warning("If %s has been moved, its paths stay as they were: %s", database, error)


def _follow(database: Path) -> None:
    """Only what is found beside the database counts as moved: the artifacts may have stayed."""
    here = database.with_name(ARTIFACTS)
    with closing(sqlite3.connect(database, timeout=30)) as tables, tables:
        experiments = tables.execute("SELECT experiment_id, artifact_location FROM experiments")
        for experiment, location in experiments.fetchall():
            before = _local_path(location)
            if before and before.name == ARTIFACTS and before != here:
                _follow_experiment(tables, experiment, before, here)


def _follow_experiment(
    tables: sqlite3.Connection, experiment: int, before: Path, here: Path
) -> None:
    runs = tables.execute(
        "SELECT run_uuid, artifact_uri, value FROM runs JOIN tags USING (run_uuid) "
        "WHERE experiment_id = ? AND key = ?",
        [experiment, RUN_DIR_TAG],
    )
    for run_id, uri, folder in runs.fetchall():
        artifacts = _local_path(uri)
        if not artifacts or (found := moved(artifacts, before, here)) == artifacts:
            continue
        tables.execute(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
            [here.as_uri(), experiment],
        )
        tables.execute(
            "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [found.as_uri(), run_id]
        )
        tables.execute(
            "UPDATE tags SET value = ? WHERE key = ? AND run_uuid = ?",
            [str(moved(Path(folder), before, here)), RUN_DIR_TAG, run_id],
        )


def _local_path(uri: str | None) -> Path | None:
    parts = urlsplit(uri or "")
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None
