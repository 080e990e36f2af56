"""How every run begins and ends, whether it trains or imitates: its files, its status, MLflow."""

import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, TrainingError, is_from_user_code, summary
from dist_pg.planning import trust
from dist_pg.process import interrupts, secret_values
from dist_pg.progress import display
from dist_pg.storage import locations
from dist_pg.storage.run_folder import Manifest, RunFolder, Status
from dist_pg.tracking import store
from dist_pg.tracking.mlflow_run import FAILURE_TAG
from dist_pg.tracking.tracker import Tracker
from dist_pg.trainer import machine

JOB_PATIENCE = 20  # times run.flush_timeout: a job's node may be gone once it has ended

log = logging.getLogger(__name__)


def status_after(error: BaseException | None) -> Status:
    if error is None:
        return "FINISHED"
    return "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"


class LifeCycle:
    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        task: Task,
        *,
        attempt: int,
        tracking_uri: str,
        tags: dict[str, str],
    ) -> None:
        self.status: Status = "RUNNING"
        self.tracker = Tracker(folder, tracking_uri, config, attempt, machine.versions() | tags)
        self._folder, self._config = folder, config
        self._manifest = Manifest(
            attempt=attempt,
            tracking_uri=store.without_password(tracking_uri),
            module_folders=list(task.folders),
            run_dir=str(folder.path),
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        """However the block ends, the folder and MLflow are told."""
        trust.remember(trust.of_training(self._config), self._manifest.module_folders)
        if self.tracker.is_shared:
            trust.remember([trust.of_server(self._manifest.tracking_uri)])
        self._folder.write_config(self._config)
        self._folder.write_manifest(self._manifest)
        with (
            interrupts.raising(),
            machine.torch_for_learning(self._config.learner.threads),
            display.copied_to(self._folder.log_file),
        ):
            try:
                yield
            except BaseException as error:
                self.conclude(error)
                self._flush()
                raise
            self.conclude(None)
            if not self._flush() and self._lives_only_in_mlflow:
                raise TrainingError("The run is done, but MLflow has not taken all of it.")

    def require_lasting_store(self, while_waiting: Callable[[], None]) -> None:
        """A job's folder is temporary, so it does not train with nowhere to put its results."""
        if locations.in_job() and not self.tracker.is_shared:
            log.warning("With no MLflow server, this job's results stay on this node alone.")
        deadline = time.monotonic() + self._config.run.flush_timeout
        while store.is_required() and not self.tracker.has_synced:
            if self.tracker.failure and time.monotonic() > deadline:
                raise InputError(f"The cluster cannot use MLflow: {self.tracker.failure}")
            while_waiting()
            time.sleep(0.1)

    def conclude(self, error: BaseException | None) -> None:
        """Set the status, without waiting for MLflow. Only the first call counts."""
        if self.status != "RUNNING":
            return
        self.status = status_after(error)
        if isinstance(error, Exception):
            is_explained = isinstance(error, InputError | TrainingError)
            needs_traceback = is_from_user_code(error) or not is_explained
            lines = traceback.format_exception(error) if needs_traceback else [f"error: {error}"]
            log.debug("%s", "".join(lines))  # for log.txt alone
            self.tracker.set_tag(FAILURE_TAG, secret_values.hidden(summary(error)))
        try:
            self._folder.write_manifest(self._manifest.model_copy(update={"status": self.status}))
        finally:  # MLflow learns of the end even if the disk is what failed.
            self.tracker.conclude(self.status)

    @property
    def _lives_only_in_mlflow(self) -> bool:
        return locations.in_job() and self.tracker.has_synced and self.tracker.is_shared

    def _flush(self) -> bool:
        patience = self._config.run.flush_timeout
        return self.tracker.wait(patience * (JOB_PATIENCE if self._lives_only_in_mlflow else 1))
