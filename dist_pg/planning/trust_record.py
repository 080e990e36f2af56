"""What this account has trained with or trusted: one small text file each, outside any run."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

_unwritten: set[Path] = set()


def has(entry: str) -> bool:
    with suppress(OSError):
        return _file(entry) in _unwritten or _file(entry).exists()
    return False


def add(entries: Iterable[str]) -> None:
    for entry in entries:
        file = _file(entry)
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.write_text(f"{entry}\n")
        except OSError:  # An account with no home remembers for as long as the program runs.
            _unwritten.add(file)


def _file(entry: str) -> Path:
    name = hashlib.sha256(entry.encode()).hexdigest()[:32]
    return platformdirs.user_state_path("dist_pg") / "trusted" / name
