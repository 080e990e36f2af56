"""Calling a function in a process of its own, where it cannot slow or crash a run."""

import os
import pickle
import shutil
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
import psutil

from dist_pg.errors import TrainingError, summary

T = TypeVar("T")
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)
_SERVE = f"from {__name__} import serve; serve()"
_SIGN_SECONDS = 0.1

_progress_file: Path | None = None  # in the child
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
    setting: str = "evaluation.timeout",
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
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
    ):
        try:
            cloudpickle.dump(work, request)
        except (pickle.PicklingError, TypeError) as error:
            raise CannotBeSent(f"it cannot be sent to another process: {summary(error)}") from None
        request.seek(0)
        (progress := Path(folder, "progress")).touch()
        process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, str(os.getpid()), str(progress)],
            stdin=request,
            stdout=answer,
            stderr=output,
            env=os.environ | quiet | path | (variables or {}),
            start_new_session=True,
        )
        try:
            deadline, signs = time.monotonic() + timeout, 0
            while process.poll() is None:
                if since_progress and (now := progress.stat().st_size) > signs:
                    deadline, signs = time.monotonic() + timeout, now
                if time.monotonic() > deadline or (cancel and cancel.is_set()):
                    fault = "stood still for" if since_progress else "took more than"
                    raise TookTooLong(f"it {fault} {timeout:.3g} s; see {setting}")
                time.sleep(0.05)
        finally:
            _kill_with_descendants(process.pid, is_alive=process.returncode is None)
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
    if _progress_file and time.monotonic() - _signed_at >= _SIGN_SECONDS:
        _signed_at = time.monotonic()
        with _progress_file.open("ab") as file:
            file.write(b".")


def _kill_with_descendants(pid: int, *, is_alive: bool) -> None:
    """Only a process group, which Windows lacks, also holds those whose parent has died."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
    elif is_alive:
        with suppress(psutil.Error):
            for each in *psutil.Process(pid).children(recursive=True), psutil.Process(pid):
                with suppress(psutil.Error):
                    each.kill()


def _end_with(parent: psutil.Process) -> None:
    """A parent that is killed outright cannot end this process, nor what that has started."""
    with suppress(psutil.NoSuchProcess):
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    assert _progress_file
    shutil.rmtree(_progress_file.parent, ignore_errors=True)
    _kill_with_descendants(os.getpid(), is_alive=True)


def serve() -> None:
    """The child's side."""
    global _progress_file
    parent, _progress_file = psutil.Process(int(sys.argv[1])), Path(sys.argv[2])
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    with suppress(psutil.AccessDenied):  # It may be lower already.
        psutil.Process().nice(_LOW_PRIORITY)
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever the environment prints
        cloudpickle.dump(pickle.load(sys.stdin.buffer)(), results)
