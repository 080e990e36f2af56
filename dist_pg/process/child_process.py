"""Calling a function in a process of its own, where it cannot slow or crash a run."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from dist_pg.errors import TrainingError, summary

T = TypeVar("T")
_NICENESS = 10


class CannotBeSent(TrainingError):
    pass


class TookTooLong(TrainingError):
    pass


def call(
    work: Callable[[], T],
    *,
    timeout: float,
    variables: dict[str, str] | None = None,
    cancel: threading.Event | None = None,
) -> T:
    """Only these two processes ever see the pickles, through files that have no name."""
    quiet = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    path = {"PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)}
    with (
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as answer,
        tempfile.TemporaryFile() as output,
    ):
        try:
            cloudpickle.dump(work, request)
        except (pickle.PicklingError, TypeError) as error:
            raise CannotBeSent(f"it cannot be sent to another process: {summary(error)}") from None
        request.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(os.getpid())],
            stdin=request,
            stdout=answer,
            stderr=output,
            env=os.environ | quiet | path | (variables or {}),
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + timeout
            while process.poll() is None:
                if time.monotonic() > deadline or (cancel and cancel.is_set()):
                    raise TookTooLong(f"it took more than evaluation.timeout, {timeout:g} s")
                time.sleep(0.05)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever the environment has started
            process.wait()
        answer.seek(0)
        output.seek(max(output.tell() - 2000, 0))
        if process.returncode:
            lines = output.read().decode(errors="replace").strip().splitlines()
            raise TrainingError(lines[-1][:300] if lines else f"exit status {process.returncode}")
        result: Any = pickle.load(answer)
    return result


def _end_with(parent: int) -> None:
    """A parent that is killed outright cannot end this process, nor what that has started."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with, args=[int(sys.argv[1])], daemon=True).start()
    os.nice(_NICENESS)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever the environment prints
        pickle.dump(pickle.load(sys.stdin.buffer)(), results)
