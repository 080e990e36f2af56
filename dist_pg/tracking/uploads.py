"""What of a run's folder becomes an artifact, and which of that MLflow has."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from dist_pg.errors import TrainingError
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking.mlflow_run import OWNER_TAG, MlflowRun
from dist_pg.tracking.refusals import Refusals

_SLOW_BYTES_PER_SECOND = 200_000


class ReadCheckpoint(NamedTuple):
    name: str
    changed_at: int
    content: bytes  # The file itself may soon give way to a newer one.


class Uploads:
    def __init__(
        self,
        folder: RunFolder,
        keep: int,
        owner: str,
        on_progress: Callable[[], None],
        refusals: Refusals,
    ) -> None:
        self._refusals = refusals
        self._folder, self._keep, self._owner, self._on_progress = folder, keep, owner, on_progress
        self._due: dict[Path | str, float] = {}  # for the uploads under way
        self._has_failed: set[Path | str] = set()
        self._sent: dict[tuple[str, Path], int] = {}  # by run id and file: when it had changed
        self._sent_checkpoint: tuple[str, str, int] | None = None

    @property
    def busy_until(self) -> float:
        """A first try at a large upload is no stall, for as long as a slow link would need."""
        return max(self._due.copy().values(), default=0.0)

    def read_checkpoint(self, known: ReadCheckpoint | None) -> ReadCheckpoint | None:
        """The newest one, which may still be the one that is `known`."""
        if (file := self._folder.last_saved) is None:
            return known
        try:
            stamp = file.name, file.stat().st_mtime_ns
            is_known = known is not None and known[:2] == stamp
            return known if is_known else ReadCheckpoint(*stamp, file.read_bytes())
        except FileNotFoundError:
            return known

    def send_checkpoint(self, run: MlflowRun, checkpoint: ReadCheckpoint | None) -> None:
        """And the two small files that a resume elsewhere needs with it."""
        self._send_file(run, self._folder.config_file, "")
        self._send_file(run, self._folder.manifest_file, "")
        if checkpoint and self._sent_checkpoint != (stamp := (run.id, *checkpoint[:2])):
            with self._uploading(run, "checkpoint", len(checkpoint.content)) as latest:
                latest.upload_checkpoint(checkpoint.name, checkpoint.content, self._keep)
            self._sent_checkpoint = stamp

    def send_artifacts(self, run: MlflowRun) -> None:
        """One that fails does not hold up the rest. Its error is raised after them."""
        failure, artifacts = None, self._folder.artifacts
        for file in sorted(filter(Path.is_file, artifacts.rglob("[!.]*"))):
            try:
                self._send_file(run, file, "/".join(file.relative_to(artifacts).parts[:-1]))
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure

    def _send_file(self, run: MlflowRun, file: Path, place: str) -> None:
        if file.exists() and self._sent.get((run.id, file)) != (stat := file.stat()).st_mtime_ns:
            with self._uploading(run, file, stat.st_size):
                self._refusals.send(
                    run,
                    {f"the file {file.name!r}": file},
                    lambda _: run.client.log_artifact(run.id, str(file), place or None),
                )
            self._sent[run.id, file] = stat.st_mtime_ns

    @contextmanager
    def _uploading(self, run: MlflowRun, what: Path | str, size: int) -> Iterator[MlflowRun]:
        """Gives the run as it is now, which a later attempt may have claimed during an outage."""
        latest = MlflowRun.get(run.client, run.id)
        if latest.tags.get(OWNER_TAG) != self._owner:
            raise TrainingError("another attempt has claimed the run")
        if what not in self._has_failed:
            self._due[what] = time.monotonic() + size / _SLOW_BYTES_PER_SECOND
        self._has_failed.add(what)
        try:
            yield latest
            self._has_failed.remove(what)
            self._on_progress()
        finally:
            self._due.pop(what, None)
