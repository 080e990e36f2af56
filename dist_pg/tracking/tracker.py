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
from dist_pg.config.running_groups import RunConfig
from dist_pg.storage.run_folder import Link, RunFolder, Status
from dist_pg.storage.status_report import StatusReport
from dist_pg.tracking import mlflow_run, refusals, store
from dist_pg.tracking.curves import Curves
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
        self._tags, self._refusals = tags, refusals.Refusals()
        link = folder.read_link() or Link(key=store.run_key(config.run.key))
        self._curves = Curves(folder, link, self._refusals)
        self._client: MlflowClient | None = None
        self._experiment_id = ""
        self._unsent_tags: deque[tuple[str, str]] = deque()
        self._abandoned = False
        self._final_status: Status | None = None
        self._progress_at = time.monotonic()

        self._uploads = Uploads(
            folder, config.run.keep_checkpoints, self._owner, self._note_upload, self._refusals
        )
        self._to_upload: _ToUpload | None = None
        self._main = Sender("curves", self._send_curves, partial(self._note_failure, is_main=True))
        self._checkpoints = Sender("checkpoints", self._send_checkpoint, self._note_failure)
        self._artifacts = Sender("artifacts", self._send_artifacts, self._note_failure)
        self._senders = self._main, self._checkpoints, self._artifacts

    @property
    def _link(self) -> Link:
        return self._curves.link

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

    def go_back_to(self, step: int) -> None:
        """The curves go on from here. What they have after it is of training that was lost."""
        self._curves.go_back_to(step)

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
                verb = "refuses the run" if refusals.is_refusal(error) else "fails"
                log.warning("MLflow at %s %s (%s). What it lacks waits on disk.", uri, verb, cause)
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
            self._send_tags(run, self._as_own(run, dict([self._unsent_tags[0]])))
            self._unsent_tags.popleft()
        # Read first, so that MLflow has every metric up to its newest checkpoint.
        before = self._to_upload
        checkpoint = self._uploads.read_checkpoint(before.checkpoint if before else None)
        has_more = True
        while has_more and not self._abandoned:
            before_round = self._link.model_copy()
            has_more = self._curves.send_round(run, is_last=bool(status))
            if self._link != before_round:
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
        self._curves.link = Link(key=self._link.key)
        return MlflowRun.get(client, self._create_run(client))

    def _create_run(self, client: "MlflowClient") -> str:
        self._save_link()
        settings, tags = self._config.run, {mlflow_run.KEY_TAG: self._link.key}
        experiment = refusals.unless_refused(
            f"the experiment {settings.experiment!r}",
            lambda: store.experiment_id(client, self._uri, settings.experiment),
            instead=lambda: store.experiment_id(client, self._uri, RunConfig().experiment),
        )
        if found := MlflowRun.by_key(client, experiment, self._link.key):
            run_id = found.id
        else:
            name = settings.name or self._folder.path.name
            run_id = refusals.unless_refused(
                f"the run's name {name!r}",
                lambda: client.create_run(experiment, tags=tags, run_name=name),
                instead=lambda: client.create_run(experiment, tags=tags),
            ).info.run_id
        self._link.run_id = run_id
        self._note_progress()
        return run_id

    def _open(self, run: MlflowRun) -> None:
        from mlflow.entities import Param, RunTag

        client = run.client
        claim = {mlflow_run.ATTEMPT_TAG: str(self._attempt), mlflow_run.OWNER_TAG: self._owner}
        client.log_batch(run.id, tags=[RunTag(*tag) for tag in self._as_own(run, claim).items()])
        self._note_progress()
        # Params cannot change, so they hold the first attempt's settings and tags the latest.
        first, settings = run.run.data.params, _flat(self._config.model_dump())
        changed = {
            f"resumed_with.{name}": text
            for name, text in settings.items()
            if first.get(name, text) != text or f"resumed_with.{name}" in run.tags
        }
        own = self._tags | changed | {mlflow_run.RUN_DIR_TAG: str(self._folder.path)}
        self._send_tags(run, self._config.run.tags | self._as_own(run, own))
        if not (first and self._attempt):
            params = {f"the setting {name}": Param(name, text) for name, text in settings.items()}
            self._refusals.send(run, params, lambda some: client.log_batch(run.id, params=some))
        if (failure := self._own_name(run, mlflow_run.FAILURE_TAG)) in run.tags:
            client.delete_tag(run.id, failure)
        client.update_run(run.id, status="RUNNING")
        self._experiment_id, self.opened = run.run.info.experiment_id, True
        self._note_progress()

    def _send_tags(self, run: MlflowRun, tags: dict[str, str]) -> None:
        from mlflow.entities import RunTag

        named = {f"the tag {name!r}": RunTag(name, text) for name, text in tags.items()}
        self._refusals.send(run, named, lambda some: run.client.log_batch(run.id, tags=some))

    def _as_own(self, run: MlflowRun, tags: dict[str, str]) -> dict[str, str]:
        return {self._own_name(run, name): text for name, text in tags.items()}

    def _own_name(self, run: MlflowRun, name: str) -> str:
        """A tag of ours makes way for one of the user's."""
        aside = mlflow_run.OWN_PREFIX + name
        is_taken = name in self._config.run.tags or aside in run.tags
        return aside if is_taken and not name.startswith(mlflow_run.OWN_PREFIX) else name

    def _note_progress(self) -> None:
        self._progress_at = time.monotonic()
        self._save_link()

    def _save_link(self) -> None:
        if not self._abandoned:
            self._curves.save_link()


def _flat(settings: dict[str, Any]) -> dict[str, str]:
    flat = {"env_kwargs": json.dumps(settings.pop("env_kwargs"), ensure_ascii=False)}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": str(item) for inner, item in value.items()}
        else:
            flat[name] = str(value)
    return {name: text[:_MAX_PARAM_LENGTH] for name, text in flat.items()}
