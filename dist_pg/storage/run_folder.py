"""A run's folder, which holds everything that is needed to load it or to go on with it."""

import itertools
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from dist_pg.config import Config
from dist_pg.config.reference import config_file_text
from dist_pg.errors import InputError
from dist_pg.storage import locations
from dist_pg.storage.files import moved, write_atomically
from dist_pg.storage.live_folder import LiveFolder
from dist_pg.storage.status_report import StatusReport

FORMAT = 1
CLONE_METRIC = "clone/log_likelihood"  # Its steps are those of a dataset, and not the run's.

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


class Link(BaseModel):
    """`mlflow.json`: which MLflow run is this folder's, and how much it has been sent."""

    key: str  # finds the run again after a restart, or if the answer to creating it was lost
    run_id: str | None = None
    sent_bytes: int = 0
    went_back_to: int | None = None  # a step, after which MLflow may have points of lost training
    # Those points, until they are overwritten: by metric and step, their time in milliseconds.
    lost_points: dict[str, dict[int, int]] = {}


class Manifest(BaseModel, frozen=True):
    """`run.json`."""

    format: int = FORMAT
    status: Status = "RUNNING"
    attempt: int = 0
    tracking_uri: str  # without its password
    module_folders: list[str]
    run_dir: str | None = None  # where the folder was when this was written


class RunFolder(LiveFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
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

    @classmethod
    def create(cls, out: Path | None, env: str) -> "RunFolder":
        """Claim `out`, or a new folder under `runs/`. Making `checkpoints/` is the claim."""
        if out is not None and (folder := cls(out)).is_failed_start:
            folder.clear_failed_start()
            return folder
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

    @property
    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*.safetensors"))

    @property
    def is_failed_start(self) -> bool:
        """Whether a run has died here before its first checkpoint, so that nothing can be lost."""
        return self._holds_only_a_start() and not self.is_owned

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

    def require_checkpoint(self) -> None:
        if self.is_failed_start:
            raise InputError(
                f"{self.path} holds no checkpoint, since its run died as it started. "
                "Train again; the same --out will do."
            )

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
        """A curve has one point at a step."""
        new = {n: value for n, value in metrics.items() if step > self._highest_steps.get(n, -1)}
        if new:
            row: dict[str, Any] = {"step": step, "time": round(time.time(), 3), **new}
            with self.metrics_file.open("a") as file:
                file.write(json.dumps(row) + "\n")
            self._highest_steps |= dict.fromkeys(new, step)

    def lost_metrics_offset(self, step: int) -> int | None:
        """Where the first row is that going back to `step` would take out, in bytes."""
        offset = 0
        with self.metrics_file.open("rb") as file:
            for line in file:
                if _is_after(line, step):
                    return offset
                offset += len(line)
        return None

    def set_aside_metrics_after(self, step: int) -> None:
        """They are of training that was lost, and those steps will be taken again."""
        kept, lost = list[bytes](), list[bytes]()
        with self.metrics_file.open("rb") as file:
            for line in file:
                (lost if _is_after(line, step) else kept).append(line)
        with (self.path / "lost_metrics.jsonl").open("ab") as aside:
            aside.writelines(lost)
        write_atomically(self.metrics_file, b"".join(kept))
        self._open_metrics()

    @contextmanager
    def owned(self) -> Iterator[None]:
        with super().owned():
            self._open_metrics()
            yield

    def clear_failed_start(self) -> None:
        """Under the lock, since another run may be about to do the same."""
        with super().owned():
            if self._holds_only_a_start():
                for file in self.manifest_file, self._link_file, self._report_file:
                    file.unlink(missing_ok=True)
                self.metrics_file.write_bytes(b"")

    def _holds_only_a_start(self) -> bool:
        if not self.checkpoints.is_dir() or self.has_checkpoint:
            return False
        ours = {self.checkpoints, self._lock_file}
        if self._lock_file.exists():  # Without it, files of these names are someone else's.
            ours |= {self.config_file, self.manifest_file, self.metrics_file, self.log_file}
            ours |= {self._link_file, self._report_file}
        files = [*self.path.iterdir(), *self.checkpoints.iterdir()]
        is_all_ours = all(file in ours or file.suffix == ".partial" for file in files)
        return is_all_ours and all(CLONE_METRIC in row for row in self.read_metrics())

    def _open_metrics(self) -> None:
        """Drop a last row that a crash has torn, and note how far each curve has come."""
        self._highest_steps = {}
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


def _is_after(line: bytes, step: int) -> bool:
    return any(row["step"] > step and CLONE_METRIC not in row for row in whole_rows([line]))


def require_unused(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        can_resume = RunFolder(out).has_checkpoint
        advice = f"go on with `dist-pg resume {out}` or " if can_resume else ""
        raise InputError(f"{out} already exists; {advice}choose another --out.")


def require_free_for_a_run(out: Path) -> None:
    if not RunFolder(out).is_failed_start:
        require_unused(out)
