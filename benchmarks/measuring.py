"""What the benchmarks of whole trainings share: watching a command, and keeping its results."""

import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from dist_pg.distributed.embedded import sealing_variables
from dist_pg.process.variables import environment

DIST_PG = [sys.executable, "-m", "dist_pg"]
_starting = threading.Lock()  # `environment` changes the whole process's environment


def watch(
    command: list[str],
    until: Callable[[list[dict], float], bool] | None = None,
    poll_seconds: float = 3,
) -> dict:
    """Run `command` in a new folder, where it writes `run/metrics.jsonl`, to its end or `until`.

    The rows come back with their time counted from the command's start. Memory is the PSS of the
    command and all its children.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run").mkdir()
        started, memory, stopped = time.time(), [], False
        # Sealed, so that no peer's Ray probes the network either.
        with (
            _starting,
            environment(sealing_variables(folder)),
            (folder / "output").open("w") as output,
        ):
            process = psutil.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            while process.poll() is None and not stopped:
                memory.append(_megabytes(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(poll_seconds)
                stopped = bool(until and until(_rows(folder, started), time.time() - started))
        finally:
            _end(process)
        if process.returncode and not stopped:
            raise subprocess.SubprocessError((folder / "output").read_text()[-3000:])
        rows, seconds = _rows(folder, started), time.time() - started
        return {"rows": rows, "seconds": seconds, "peak_megabytes": max(memory)}


def curve(rows: list[dict], points: int = 50) -> list[tuple[float, int, float]]:
    """Seconds, steps and return, thinned out so that the last row stays."""
    rows = [row for row in rows if "episode/return" in row]
    kept = rows[:: -(len(rows) // points + 1)][::-1]
    return [(round(row["time"], 1), row["step"], round(row["episode/return"], 1)) for row in kept]


class Results:
    """One JSON line for each finished run, so that an interrupted benchmark can go on."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._runs = path, list(map(json.loads, path.read_text().splitlines()))

    def find(self, **key: object) -> list[dict]:
        return [run for run in self._runs if all(run[name] == key[name] for name in key)]

    def add(self, run: dict) -> None:
        self._runs.append(run)
        with self._path.open("a") as file:
            print(json.dumps(run), file=file)
        print({name: run[name] for name in run if name != "curve"}, file=sys.stderr)


def _rows(folder: Path, started: float) -> list[dict]:
    path = folder / "run/metrics.jsonl"
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [row | {"time": row["time"] - started} for row in map(json.loads, whole_lines)]


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _megabytes(process: psutil.Process) -> float:
    total = 0
    for each in _family(process):
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6


def _end(process: psutil.Popen) -> None:
    family = _family(process)
    for each in family:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    psutil.wait_procs(family, timeout=5)
