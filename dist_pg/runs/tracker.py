"""Copies a run's folder to MLflow from a background thread.

Training only appends to `metrics.jsonl`. That file is the queue: an outage costs no memory and
loses no point, and whatever is unsent at the end goes out with the next `resume`.
"""

import itertools
import json
import logging
import threading
import time
import uuid
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.runs import store
from dist_pg.runs.files import write_atomically
from dist_pg.runs.folder import RunFolder, Status

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_DIR_TAG = "dist_pg.run_dir"
_KEY_TAG = "dist_pg.key"
_SEND_SECONDS = 3.0
_CONNECT_SECONDS = 90.0
_ROWS_PER_CALL = 30  # MLflow takes 1,000 points a call
_MAX_PARAM_LENGTH = 6000

log = logging.getLogger(__name__)


class Link(BaseModel):
    """`mlflow.json`: which MLflow run is this folder's, and how much it has been sent."""

    key: str  # finds the run again if the answer to creating it was lost
    run_id: str | None = None
    described: bool = False
    sent_bytes: int = 0


class Tracker:
    def __init__(self, folder: RunFolder, uri: str, config: Config, tags: dict[str, str]) -> None:
        self._folder, self._uri, self._config = folder, uri, config
        self._tags = tags | {RUN_DIR_TAG: str(folder.path)}
        self._link_file = folder.path / "mlflow.json"
        self._link = self._read_link()
        self._client: MlflowClient | None = None
        self._opened = self._abandoned = False
        self._connecting = True
        self._final_status: Status | None = None
        self._wake = threading.Event()
        self._last_progress = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="mlflow", daemon=True)

    @property
    def run_id(self) -> str | None:
        return self._link.run_id

    @property
    def is_local(self) -> bool:
        return store.sqlite_file(self._uri) is not None

    def start(self) -> None:
        if self._uri != store.NONE and self._thread.ident is None:
            self._thread.start()

    def finish(self, status: Status) -> None:
        """Send the rest and the status. Gives up after `run.flush_timeout` without progress."""
        self._final_status, self._last_progress = status, time.monotonic()
        self._wake.set()
        self.start()
        while self._thread.is_alive():
            self._thread.join(0.05)
            # Importing MLflow and making a store's tables is work, and no outage.
            waited = time.monotonic() - self._last_progress - self._connecting * _CONNECT_SECONDS
            stalled = waited > self._config.run.flush_timeout
            if stalled and self._thread.is_alive():
                self._abandoned = True
                log.warning(
                    "MLflow does not have all of this run. `dist-pg resume %s` sends the rest.",
                    self._folder.path,
                )
                return

    def _run(self) -> None:
        failing = False
        while not self._abandoned:
            self._wake.clear()
            status = self._final_status
            try:
                self._send(status)
            except Exception as error:  # whatever MLflow does, training goes on
                if not failing:
                    uri = store.without_password(self._uri)
                    cause = " ".join(str(error).replace(self._uri, uri).split())[:200]
                    log.warning("MLflow at %s fails (%s). Metrics wait on disk.", uri, cause)
                failing = True
            else:
                if failing:
                    log.info("MLflow is back.")
                if status:
                    return
                failing = False
            self._wake.wait(1.0 if status else _SEND_SECONDS)

    def _send(self, status: Status | None) -> None:
        if self._client is None:
            try:
                self._client = store.connect(self._uri)
                self._last_progress = time.monotonic()
            finally:
                self._connecting = False
        run_id = self._link.run_id or self._create_run(self._client)
        if not self._opened:
            self._open(self._client, run_id)
        while self._send_rows(self._client, run_id):
            pass
        if status:
            self._client.set_terminated(run_id, status)

    def _create_run(self, client: "MlflowClient") -> str:
        self._save_link()
        experiment = store.experiment_id(client, self._uri, self._config.run.experiment)
        tags = {_KEY_TAG: self._link.key}
        runs = client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{self._link.key}'")
        run = runs[0] if runs else client.create_run(experiment, None, tags, self._folder.path.name)
        self._link.run_id = run.info.run_id
        self._note_progress()
        return run.info.run_id

    def _open(self, client: "MlflowClient", run_id: str) -> None:
        from mlflow.entities import Param, RunTag

        # Params cannot change, so they hold the first attempt's settings and tags the latest.
        settings = {} if self._link.described else _flat(self._config.resolved())
        params = [Param(name, text[:_MAX_PARAM_LENGTH]) for name, text in settings.items()]
        tags = [RunTag(name, value) for name, value in self._tags.items()]
        client.log_batch(run_id, params=params, tags=tags)
        self._link.described = True
        client.update_run(run_id, status="RUNNING")
        client.log_artifact(run_id, str(self._folder.config_file))
        self._opened = True
        self._note_progress()

    def _send_rows(self, client: "MlflowClient", run_id: str) -> bool:
        """Returns whether more may be waiting. Resending is safe: MLflow ignores a duplicate."""
        from mlflow.entities import Metric

        with self._folder.metrics_file.open("rb") as file:
            file.seek(self._link.sent_bytes)
            lines = [line for line in itertools.islice(file, _ROWS_PER_CALL) if line[-1:] == b"\n"]
        if not lines:
            return False
        points = []
        for row in map(json.loads, lines):
            step, milliseconds = row.pop("step"), round(row.pop("time") * 1000)
            points += [Metric(name, value, milliseconds, step) for name, value in row.items()]
        client.log_batch(run_id, metrics=points)
        self._link.sent_bytes += sum(map(len, lines))
        self._note_progress()
        return len(lines) == _ROWS_PER_CALL

    def _note_progress(self) -> None:
        self._last_progress = time.monotonic()
        self._save_link()

    def _save_link(self) -> None:
        if not self._abandoned:
            write_atomically(self._link_file, self._link.model_dump_json(indent=1))

    def _read_link(self) -> Link:
        if not self._link_file.exists():
            return Link(key=uuid.uuid4().hex)
        try:
            return Link.model_validate_json(self._link_file.read_bytes())
        except ValidationError:
            raise InputError(f"{self._link_file} is damaged; delete it for a new run id.") from None


def _flat(settings: dict[str, Any]) -> dict[str, str]:
    flat = {"env_kwargs": json.dumps(settings.pop("env_kwargs"), ensure_ascii=False)}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": str(item) for inner, item in value.items()}
        else:
            flat[name] = str(value)
    return flat
