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
_SERVE = f"from {__name__} import serve; serve()"
_SIGN_SECONDS = 0.1

_progress_descriptor: int | None = None  # in the child
_signed_at = 0.0


class CannotBeSent(TrainingError):
    pass


class TookTooLong(TrainingError):
    pass


def call(
    work: Callable[[], T],
    *,
    timeout: float,
    since_progress: bool = False,
    variables: dict[str, str] | None = None,
    cancel: threading.Event | None = None,
) -> T:
    """Only these two processes ever see the pickles, through files that have no name.

    With `since_progress`, the time starts anew whenever `work` calls `note_progress`.
    """
    quiet = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    path = {"PYTHONPATH": os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)}
    with (
        tempfile.TemporaryFile() as request,
        tempfile.TemporaryFile() as answer,
        tempfile.TemporaryFile() as output,
        tempfile.TemporaryFile() as progress,
    ):
        try:
            cloudpickle.dump(work, request)
        except (pickle.PicklingError, TypeError) as error:
            raise CannotBeSent(f"it cannot be sent to another process: {summary(error)}") from None
        request.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, str(os.getpid()), str(progress.fileno())],
            pass_fds=[progress.fileno()],
            stdin=request,
            stdout=answer,
            stderr=output,
            env=os.environ | quiet | path | (variables or {}),
            start_new_session=True,
        )
        try:
            deadline, signs = time.monotonic() + timeout, 0
            while process.poll() is None:
                if since_progress and (now := os.fstat(progress.fileno()).st_size) > signs:
                    deadline, signs = time.monotonic() + timeout, now
                if time.monotonic() > deadline or (cancel and cancel.is_set()):
                    fault = "stood still for" if since_progress else "took more than"
                    raise TookTooLong(f"it {fault} {timeout:.3g} s; see evaluation.timeout")
                time.sleep(0.05)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever the environment has started
            process.wait()
        answer.seek(0)
        output.seek(max(output.tell() - 2000, 0))
        if process.returncode or not os.fstat(answer.fileno()).st_size:  # as after sys.exit(0)
            lines = output.read().decode(errors="replace").strip().splitlines()
            raise TrainingError(lines[-1][:300] if lines else f"exit status {process.returncode}")
        result: Any = pickle.load(answer)
    return result


def note_progress() -> None:
    """Cheap enough for every step of a simulator. Outside a child process it does nothing."""
    global _signed_at
    if _progress_descriptor is not None and time.monotonic() - _signed_at >= _SIGN_SECONDS:
        _signed_at = time.monotonic()
        os.write(_progress_descriptor, b".")


def _end_with(parent: int) -> None:
    """A parent that is killed outright cannot end this process, nor what that has started."""
    while os.getppid() == parent:
        time.sleep(1)
    os.killpg(0, signal.SIGKILL)


def serve() -> None:
    """The child's side."""
    global _progress_descriptor
    parent, _progress_descriptor = map(int, sys.argv[1:])
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    os.nice(_NICENESS)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever the environment prints
        pickle.dump(pickle.load(sys.stdin.buffer)(), results)
