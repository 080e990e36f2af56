"""A run as MLflow holds it: who may write to it, whether it lives, and its checkpoints."""

import json
import logging
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dist_pg.errors import InputError
from dist_pg.storage.status_report import STALE_SECONDS, StatusReport

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

OWN_PREFIX = "dist_pg."  # No tag of the user's has it.
ATTEMPT_TAG = "attempt"
CHECKPOINTS_TAG = "dist_pg.checkpoints"  # JSON: each artifact's name -> its name in a run's folder
FAILURE_TAG = "failure"  # why the latest attempt failed, if it did
HEARTBEAT_TAG = "dist_pg.heartbeat"
KEY_TAG = "dist_pg.key"
OWNER_TAG = "dist_pg.owner"  # random for each attempt, which tells two of one number apart
RUN_DIR_TAG = "dist_pg.run_dir"
_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)


def require_users_tags(names: Iterable[str]) -> None:
    for name in names:
        if name.startswith(OWN_PREFIX):
            raise InputError(f"run.tags: '{name}' needs another name; '{OWN_PREFIX}' is for ours.")


@dataclass(frozen=True)
class MlflowRun:
    client: "MlflowClient"
    run: "Run"

    @classmethod
    def get(cls, client: "MlflowClient", run_id: str) -> "MlflowRun":
        return cls(client, client.get_run(run_id))

    @classmethod
    def by_key(cls, client: "MlflowClient", experiment_id: str, key: str) -> "MlflowRun | None":
        """`key` is hexadecimal, so it is safe inside the filter."""
        runs = client.search_runs([experiment_id], f"tags.`{KEY_TAG}` = '{key}'")
        return cls(client, runs[-1]) if runs else None

    @property
    def id(self) -> str:
        return self.run.info.run_id

    @property
    def tags(self) -> dict[str, str]:
        return self.run.data.tags

    @property
    def attempt(self) -> int:
        return int(self.tags.get(OWN_PREFIX + ATTEMPT_TAG) or self.tags.get(ATTEMPT_TAG, "-1"))

    @property
    def checkpoints(self) -> dict[str, str]:
        """Oldest first."""
        return json.loads(self.tags.get(CHECKPOINTS_TAG, "{}"))

    def restored(self) -> "MlflowRun":
        """Out of MLflow's bin, if it is there, since nothing can be logged to it otherwise."""
        if self.run.info.lifecycle_stage != "deleted":
            return self
        log.warning("Run %s was deleted in MLflow. It has more to log, so it is restored.", self.id)
        experiment = self.client.get_experiment(self.run.info.experiment_id)
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        else:
            self.client.restore_run(self.id)
        return self.get(self.client, self.id)

    def report(self) -> StatusReport:
        """Two machines' clocks may differ, so a run lives if its heartbeat is seen to change."""
        now, deadline = self, time.monotonic() + STALE_SECONDS
        while now.run.info.status == "RUNNING" and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            now = self.get(self.client, self.id)
            has_beaten = now.tags.get(HEARTBEAT_TAG) != self.tags.get(HEARTBEAT_TAG)
            if has_beaten and now.run.info.status == "RUNNING":
                return now._last_report()
        return now._last_report().without_process()

    def _last_report(self) -> StatusReport:
        known = {"run_id": self.id, "run_dir": self.tags.get(RUN_DIR_TAG, ""), "time": 0}
        status = {"status": self.run.info.status}
        return StatusReport.model_validate(
            known | json.loads(self.tags.get(HEARTBEAT_TAG, "{}")) | status
        )

    def upload_checkpoint(self, name: str, content: bytes, keep: int) -> None:
        """Into the oldest of a fixed set of slots, because not every artifact store can delete.

        There are at least two, so that an upload that is cut short never ruins the only one.
        """
        slots = self.checkpoints
        unused = (f"slot-{n}.safetensors" for n in range(max(keep, 2)))
        slot = next((slot for slot in unused if slot not in slots), None) or next(iter(slots))
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / slot).write_bytes(content)
            self.client.log_artifact(self.id, str(Path(folder) / slot), "checkpoints")
        slots.pop(slot, None)
        self.client.set_tag(self.id, CHECKPOINTS_TAG, json.dumps(slots | {slot: name}))

    def download(self, folder: Path) -> None:
        """Fill a run's folder with the record and the checkpoints."""
        self.client.download_artifacts(self.id, "run.json", str(folder))
        if any(file.path == "best.safetensors" for file in self.client.list_artifacts(self.id)):
            (folder / "artifacts").mkdir(exist_ok=True)
            self.client.download_artifacts(self.id, "best.safetensors", str(folder / "artifacts"))
        (folder / "checkpoints").mkdir(exist_ok=True)
        for slot, name in self.checkpoints.items():
            artifact = f"checkpoints/{Path(slot).name}"
            copy = Path(self.client.download_artifacts(self.id, artifact, str(folder)))
            copy.replace(folder / "checkpoints" / Path(name).name)
