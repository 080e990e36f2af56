"""Copies a run's folder to MLflow from background threads.

Training only writes files. They are the queue: an outage costs no memory and loses no point,
and whatever is unsent at the end goes out with the next `resume`.
"""

import json
import logging
import time
import uuid
from collections import deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from dist_pg.config import Config
from dist_pg.storage.run_folder import Link, RunFolder, Status
from dist_pg.storage.status_report import StatusReport
from dist_pg.tracking import curves, mlflow_run, store
from dist_pg.tracking.mlflow_run import MlflowRun
from dist_pg.tracking.sender import Sender
from dist_pg.tracking.uploads import ReadCheckpoint, Uploads

if TYPE_CHECKING:
    from mlflow import MlflowClient

_CONNECT_SECONDS = 90.0
_PROGRESS_SECONDS = 5.0
_MAX_PARAM_LENGTH = 6000

log = logging.getLogger(__name__)


class _ToUpload(NamedTuple):
    run: MlflowRun
    checkpoint: ReadCheckpoint | None  # MLflow has the curves up to it.
    is_last: bool


class Tracker:
    """One sender claims the run and sends its curves, heartbeat and status. Two more upload."""

    def __init__(
        self, folder: RunFolder, uri: str, config: Config, attempt: int, tags: dict[str, str]
    ) -> None:
        self.report: StatusReport | None = None  # The trainer keeps it fresh, for the heartbeat.
        self.opened = False  # This attempt has claimed the run.
        self.has_synced = False  # Its curves and a checkpoint have gone through.
        self.superseded = False
        self.failure: str | None = None  # why a sender is failing
        self._folder, self._uri, self._config, self._attempt = folder, uri, config, attempt
        self._owner = uuid.uuid4().hex
        self._tags = config.run.tags | tags
        self._link = folder.read_link() or Link(key=store.run_key(config.run.key))
        self._client: MlflowClient | None = None
        self._experiment_id = ""
        self._unsent_tags: deque[tuple[str, str]] = deque()
        self._abandoned = False
        self._final_status: Status | None = None
        self._progress_at = time.monotonic()

        self._uploads = Uploads(folder, config.run.keep_checkpoints, self._owner, self._note_upload)
        self._to_upload: _ToUpload | None = None
        self._main = Sender("curves", self._send_curves, partial(self._note_failure, is_main=True))
        self._checkpoints = Sender("checkpoints", self._send_checkpoint, self._note_failure)
        self._artifacts = Sender("artifacts", self._send_artifacts, self._note_failure)
        self._senders = self._main, self._checkpoints, self._artifacts

    @property
    def run_id(self) -> str | None:
        return self._link.run_id

    @property
    def url(self) -> str | None:
        if not (self.opened and store.is_server(self._uri)):
            return None
        return store.curves_url(self._uri, self._experiment_id, str(self.run_id))

    @property
    def is_local(self) -> bool:
        return store.sqlite_file(self._uri) is not None

    @property
    def is_shared(self) -> bool:
        return store.is_shared(self._uri)

    def start(self) -> None:
        if self._uri != store.NONE:
            for sender in self._senders:
                sender.start()

    def set_tag(self, name: str, value: str) -> None:
        self._unsent_tags.append((name, value))

    def conclude(self, status: Status) -> None:
        """Have the rest and the status sent, without waiting for it."""
        self._final_status, self._progress_at = status, time.monotonic()
        for sender in self._senders:
            sender.hurry()
        self.start()

    def wait(self, patience: float) -> bool:
        """After `conclude`: whether all was sent before `patience` seconds without progress."""
        if self._uri == store.NONE:
            return True
        shown_at = time.monotonic()
        while not (self.superseded or all(sender.is_done for sender in self._senders)):
            time.sleep(0.02)
            now = time.monotonic()
            # Importing MLflow and making a store's tables is work, and no outage.
            connecting = self._client is None and self.failure is None
            allowed = patience + _CONNECT_SECONDS if connecting else patience
            if now - max(self._progress_at, self._uploads.busy_until) > allowed:
                self._abandoned = True
                log.warning(
                    "MLflow does not have all of this run. `dist-pg resume %s` sends the rest.",
                    self._folder.path,
                )
                break
            if now - shown_at > _PROGRESS_SECONDS:
                shown_at = now
                self._show_backlog()
        for sender in self._senders:
            sender.stop()
        return not self._abandoned

    def _show_backlog(self) -> None:
        with suppress(OSError):
            sent, size = self._link.sent_bytes, self._folder.metrics_file.stat().st_size
            if sent < size and not self.failure:
                log.info("MLflow has %d%% of the metrics; sending the rest.", 100 * sent // size)

    def _note_failure(self, error: Exception | None, is_main: bool = False) -> None:
        if error is not None:
            uri = store.without_password(self._uri)
            cause = " ".join(str(error).replace(self._uri, uri).split())[:200]
            if (is_main or not self.failure) and not self._abandoned:
                log.warning("MLflow at %s fails (%s). What it lacks waits on disk.", uri, cause)
            self.failure = cause
        elif self.failure and not any(sender.is_failing for sender in self._senders):
            self.failure = None
            log.info("MLflow is back.")
        self._main.wake()  # The status may have been waiting for that upload.

    def _send_curves(self) -> bool:
        status = self._final_status
        if self._client is None:
            self._client = store.connect(self._uri)
            self._progress_at = time.monotonic()
        run = self._find_run(self._client)
        if run.tags.get(mlflow_run.OWNER_TAG) != self._owner and run.attempt >= self._attempt:
            self.superseded, self._to_upload = True, None
            return True
        if run.tags.get(mlflow_run.OWNER_TAG) != self._owner or not self.opened:
            self._open(run)
        while self._unsent_tags:
            run.client.set_tag(run.id, *self._unsent_tags[0])
            self._unsent_tags.popleft()
        # Read first, so that MLflow has every metric up to its newest checkpoint.
        before = self._to_upload
        checkpoint = self._uploads.read_checkpoint(before.checkpoint if before else None)
        has_more = True
        while has_more and not self._abandoned:
            sent_bytes = self._link.sent_bytes
            has_more = curves.send_round(run, self._folder, self._link)
            if self._link.sent_bytes != sent_bytes:
                self._note_progress()
            self._send_heartbeat(run)
        self._to_upload = _ToUpload(run, checkpoint, is_last=bool(status))
        uploaders = self._checkpoints, self._artifacts
        if not before or (before.checkpoint, before.is_last) != (checkpoint, bool(status)):
            for sender in uploaders:
                sender.wake()
        # A broken artifact store must not hide how the run ended.
        if not (status and all(sender.is_done or sender.is_failing for sender in uploaders)):
            return False
        run.client.set_terminated(run.id, status)
        return True

    def _send_heartbeat(self, run: MlflowRun) -> None:
        if self.report:
            beat = self.report.model_copy(update={"time": time.time(), "run_id": run.id})
            run.client.set_tag(run.id, mlflow_run.HEARTBEAT_TAG, beat.model_dump_json())

    def _send_checkpoint(self) -> bool:
        if not (to_upload := self._to_upload):
            return False
        run, checkpoint, is_last = to_upload
        self._uploads.send_checkpoint(run, checkpoint)
        self.has_synced = True
        return self._has_uploaded(self._checkpoints, is_last)

    def _send_artifacts(self) -> bool:
        if not (to_upload := self._to_upload):
            return False
        run, _, is_last = to_upload
        self._uploads.send_artifacts(run)
        return self._has_uploaded(self._artifacts, is_last)

    def _has_uploaded(self, sender: Sender, is_last: bool) -> bool:
        if is_last:
            sender.is_done = True
            self._main.wake()
        return is_last

    def _note_upload(self) -> None:
        self._progress_at = time.monotonic()

    def _find_run(self, client: "MlflowClient") -> MlflowRun:
        try:
            return MlflowRun.get(client, self._link.run_id or self._create_run(client)).restored()
        except Exception as error:
            if not (self._link.run_id and store.is_missing(error)):
                raise
        log.warning("This MLflow has no run %s, so it gets a new one.", self._link.run_id)
        self._link = Link(key=self._link.key)
        return MlflowRun.get(client, self._create_run(client))

    def _create_run(self, client: "MlflowClient") -> str:
        self._save_link()
        experiment = store.experiment_id(client, self._uri, self._config.run.experiment)
        if found := MlflowRun.by_key(client, experiment, self._link.key):
            run_id = found.id
        else:
            name = self._config.run.name or self._folder.path.name
            tags = {mlflow_run.KEY_TAG: self._link.key}
            run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        self._link.run_id = run_id
        self._note_progress()
        return run_id

    def _open(self, run: MlflowRun) -> None:
        from mlflow.entities import Param, RunTag

        client = run.client
        curves.take_over(run, self._link)
        # Params cannot change, so they hold the first attempt's settings and tags the latest.
        first, settings = run.run.data.params, _flat(self._config.model_dump())
        params = [] if first else [Param(name, text) for name, text in settings.items()]
        changed = {
            f"resumed_with.{name}": text
            for name, text in settings.items()
            if first.get(name, text) != text or f"resumed_with.{name}" in run.tags
        }
        claim = {
            mlflow_run.ATTEMPT_TAG: str(self._attempt),
            mlflow_run.OWNER_TAG: self._owner,
            mlflow_run.RUN_DIR_TAG: str(self._folder.path),
        }
        tags = [RunTag(*tag) for tag in (self._tags | changed | claim).items()]
        client.log_batch(run.id, params=params, tags=tags)
        if mlflow_run.FAILURE_TAG in run.tags:
            client.delete_tag(run.id, mlflow_run.FAILURE_TAG)
        client.update_run(run.id, status="RUNNING")
        self._experiment_id, self.opened = run.run.info.experiment_id, True
        self._note_progress()

    def _note_progress(self) -> None:
        self._progress_at = time.monotonic()
        self._save_link()

    def _save_link(self) -> None:
        # A full disk must not keep MLflow from hearing of it. The run's key finds it again.
        with suppress(OSError):
            if not self._abandoned:
                self._folder.write_link(self._link)


def _flat(settings: dict[str, Any]) -> dict[str, str]:
    flat = {"env_kwargs": json.dumps(settings.pop("env_kwargs"), ensure_ascii=False)}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": str(item) for inner, item in value.items()}
        else:
            flat[name] = str(value)
    return {name: text[:_MAX_PARAM_LENGTH] for name, text in flat.items()}
