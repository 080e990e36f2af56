"""A folder that one process works in, and through which others send it requests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock, Timeout

from dist_pg.errors import InputError

_LOCK_SECONDS = 0.5  # `is_owned` holds the lock for a moment

Request = Literal["scale", "stop"]


class LiveFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._lock_file = self.path / ".lock"

    def request_file(self, name: Request) -> Path:
        return self.path / f"{name}.request"

    def request(self, name: Request, text: str) -> None:
        self.request_file(name).write_text(f"{text}\n")

    def take_request(self, name: Request) -> str | None:
        """A request is one line of text; with no line end it is still being written."""
        file = self.request_file(name)
        if not file.exists() or not (text := file.read_text()).endswith("\n"):
            return None
        file.unlink()
        return text.splitlines()[0].strip()  # Of two written at once, one's end may be left over.

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Hold the folder for one process. The system lets go of it if that dies."""
        try:
            held = FileLock(self._lock_file).acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise InputError(f"{self.path} is still training in another process.") from None
        with held:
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


def _try_shared_lock(path: Path) -> None:
    """Unlike `FileLock`, this needs no leave to write."""
    import fcntl

    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
