"""A run's folder, which holds everything that is needed to load it or to go on with it."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from dist_pg.config import Config
from dist_pg.config.reference import config_file_text
from dist_pg.errors import InputError
from dist_pg.storage import locations
from dist_pg.storage.files import moved, write_atomically
from dist_pg.storage.status_report import StatusReport

FORMAT = 1
_LOCK_SECONDS = 0.5  # `is_owned` holds the lock for a moment

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
Request = Literal["scale", "stop"]


class Link(BaseModel):
    """`mlflow.json`: which MLflow run is this folder's, and how much it has been sent."""

    key: str  # finds the run again after a restart, or if the answer to creating it was lost
    run_id: str | None = None
    sent_bytes: int = 0
    # By kind of curve: the highest step that MLflow has, and had before this folder sent any.
    highest_steps: dict[str, int] = {}
    sent_by_others: dict[str, int] = {}


class Manifest(BaseModel, frozen=True):
    """`run.json`."""

    format: int = FORMAT
    status: Status = "RUNNING"
    attempt: int = 0
    tracking_uri: str  # without its password
    module_folders: list[str]
    run_dir: str | None = None  # where the folder was when this was written


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.manifest_file = self.path / "run.json"
        self.log_file = self.path / "log.txt"
        self.artifacts = self.path / "artifacts"  # whatever is in it goes to MLflow
        self.best_file = self.artifacts / "best.safetensors"
        self.last_saved: Path | None = None  # the checkpoint that this process wrote last
        self._highest_steps: dict[str, int] = {}  # of each metric, once the folder is owned
        self._link_file = self.path / "mlflow.json"
        self._report_file = self.path / "status.json"
        self._lock_file = self.path / ".lock"

    @classmethod
    def create(cls, out: Path | None, env: str) -> "RunFolder":
        """Claim `out`, or a new folder under `runs/`. Making `checkpoints/` is the claim."""
        if out is not None:
            require_unused(out)
        name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2]) + time.strftime("-%Y%m%d-%H%M%S")
        numbered = (locations.runs_folder() / f"{name}-{number}" for number in itertools.count(2))
        for path in [out] if out else itertools.chain([locations.runs_folder() / name], numbered):
            folder = cls(path)
            try:
                folder.path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
            try:
                folder.checkpoints.mkdir()
            except FileExistsError:
                continue
            return folder
        raise InputError(f"Another run has just taken {out}.")

    @property
    def exists(self) -> bool:
        return self.manifest_file.is_file()

    def read_manifest(self) -> Manifest:
        try:
            fields = json.loads(self.manifest_file.read_bytes())
            if fields["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer dist_pg; upgrade dist_pg.")
            return Manifest.model_validate(fields)
        except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
            raise InputError(f"{self.manifest_file} is missing or damaged.") from None

    def module_folders(self) -> list[str]:
        """Where the user's code was; and for a folder that is gone, where it may have moved."""
        manifest = self.read_manifest()
        gone = (Path(each) for each in manifest.module_folders if not Path(each).exists())
        return [*manifest.module_folders, *(str(self.moved_along(each, manifest)) for each in gone)]

    def moved_along(self, path: Path, manifest: Manifest) -> Path:
        """Where `path` is, if it has been moved or copied together with this folder."""
        before = manifest.run_dir
        # A manifest from before `run_dir` was added lacks it, but the last report has it.
        with suppress(OSError, ValidationError):
            before = (
                before or StatusReport.model_validate_json(self._report_file.read_bytes()).run_dir
            )
        return moved(path, Path(before), self.path) if before and path.is_absolute() else path

    def write_manifest(self, record: Manifest) -> None:
        write_atomically(self.manifest_file, record.model_dump_json(indent=1))

    def read_link(self) -> Link | None:
        try:
            return Link.model_validate_json(self._link_file.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise InputError(f"{self._link_file} is damaged; delete it for a new run id.") from None

    def write_link(self, link: Link) -> None:
        write_atomically(self._link_file, link.model_dump_json(indent=1))

    def read_report(self) -> StatusReport:
        """The run's last report, or the little that is known of a run that has made none."""
        try:
            report = StatusReport.model_validate_json(self._report_file.read_bytes())
        except (FileNotFoundError, ValidationError):
            link = self.read_link()
            report = StatusReport(
                run_id=link and link.run_id, run_dir="", status=self.read_manifest().status
            )
        return report.model_copy(update={"run_dir": str(self.path)})

    def write_report(self, report: StatusReport) -> None:
        write_atomically(self._report_file, report.model_dump_json(indent=1), durably=False)

    def request_file(self, name: Request) -> Path:
        return self.path / f"{name}.request"

    def take_request(self, name: Request) -> str | None:
        """A request is one line of text; with no line end it is still being written."""
        file = self.request_file(name)
        if not file.exists() or not (text := file.read_text()).endswith("\n"):
            return None
        file.unlink()
        return text.splitlines()[0].strip()  # Of two written at once, one's end may be left over.

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, config_file_text(config))

    def video_file(self, step: int) -> Path:
        return self.artifacts / "videos" / f"step-{step:012d}.mp4"

    def read_metrics(self) -> list[dict[str, float]]:
        if not self.metrics_file.exists():
            return []
        with self.metrics_file.open("rb") as file:
            return list(whole_rows(file))

    def append_metrics(self, step: int, metrics: dict[str, float]) -> None:
        """Steps that are taken again, after a crash or a lost learner, are not logged again."""
        new = {n: value for n, value in metrics.items() if step > self._highest_steps.get(n, -1)}
        if new:
            row: dict[str, Any] = {"step": step, "time": round(time.time(), 3), **new}
            with self.metrics_file.open("a") as file:
                file.write(json.dumps(row) + "\n")
            self._highest_steps |= dict.fromkeys(new, step)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the folder for one trainer. The system lets go of it if the process dies."""
        try:
            held = FileLock(self._lock_file).acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise InputError(f"{self.path} is still training in another process.") from None
        with held:
            self._open_metrics()
            for name in get_args(Request):
                self.request_file(name).unlink(missing_ok=True)
            yield

    @property
    def is_owned(self) -> bool:
        if not self._lock_file.exists():
            return False
        try:
            if os.access(self._lock_file, os.W_OK):
                with FileLock(self._lock_file).acquire(timeout=0.1):
                    pass
            else:
                _try_shared_lock(self._lock_file)
        except (Timeout, BlockingIOError):
            return True
        return False

    def _open_metrics(self) -> None:
        """Drop a last row that a crash has torn, and note how far each curve has come."""
        with self.metrics_file.open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            file.seek(0)
            for row in whole_rows(file):
                for name in row:
                    self._highest_steps[name] = max(row["step"], self._highest_steps.get(name, -1))


def whole_rows(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Of `metrics.jsonl`, without any that a full disk or a power cut has damaged."""
    for line in lines:
        with suppress(ValueError):
            row = json.loads(line)
            if line.endswith(b"\n") and isinstance(row, dict):
                yield row


def _try_shared_lock(path: Path) -> None:
    """Unlike `FileLock`, this needs no leave to write."""
    import fcntl

    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def require_unused(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        advice = f"go on with `dist-pg resume {out}` or " if RunFolder(out).exists else ""
        raise InputError(f"{out} already exists; {advice}choose another --out.")
