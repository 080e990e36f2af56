"""A run's folder, which holds everything that is needed to load it or to go on with it."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from dist_pg import yaml_text
from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.runs.files import write_atomically

RUNS = Path("runs")
FORMAT = 1

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


class Record(BaseModel, frozen=True):
    """`run.json`."""

    format: int = FORMAT
    status: Status = "RUNNING"
    attempt: int = 0
    tracking_uri: str  # without its password
    module_folders: list[str]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self._record_file = self.path / "run.json"

    @classmethod
    def create(cls, out: Path | None, env: str) -> "RunFolder":
        """Claim `out`, or a new folder under `runs/`. Making `checkpoints/` is the claim."""
        if out is not None:
            require_unused(out)
        name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2]) + time.strftime("-%Y%m%d-%H%M%S")
        numbered = (RUNS / f"{name}-{number}" for number in itertools.count(2))
        for path in [out] if out else itertools.chain([RUNS / name], numbered):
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
        return self._record_file.is_file()

    def read_record(self) -> Record:
        try:
            fields = json.loads(self._record_file.read_bytes())
            if fields["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer dist_pg; upgrade dist_pg.")
            return Record.model_validate(fields)
        except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError, ValidationError):
            raise InputError(f"{self._record_file} is missing or damaged.") from None

    def write_record(self, record: Record) -> None:
        write_atomically(self._record_file, record.model_dump_json(indent=1))

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_file, yaml_text.dump(config.resolved()))

    def append_metrics(self, step: int, metrics: dict[str, float]) -> None:
        row: dict[str, Any] = {"step": step, "time": round(time.time(), 3), **metrics}
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the folder for one trainer. The system lets go of it if the process dies."""
        try:
            held = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(f"{self.path} is still training in another process.") from None
        with held:
            self._drop_torn_row()
            yield

    def _drop_torn_row(self) -> None:
        with self.metrics_file.open("ab+") as file:
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def require_unused(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        advice = f"go on with `dist-pg resume {out}` or " if RunFolder(out).exists else ""
        raise InputError(f"{out} already exists; {advice}choose another --out.")
