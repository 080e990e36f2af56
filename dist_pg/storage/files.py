"""Writing a file so that a reader, or a crash, sees the old content or the new and never a mix."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from dist_pg.errors import InputError


def write_atomically(path: Path, content: bytes | str, *, durably: bool = True) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durably:
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)


def require_new_file(path: Path) -> Path:
    if path.exists():
        raise InputError(f"{path} already exists; choose another --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from None
    return path


def numbered(path: Path) -> Iterator[Path]:
    """`path`, and then `name-2.suffix` and so on."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def unused(path: Path) -> Path:
    return next(each for each in numbered(path) if not each.exists())


def moved(path: Path, anchor_before: Path, anchor_now: Path) -> Path:
    """`path` at the same place relative to an anchor that has moved, if there is anything there."""
    beside = Path(os.path.normpath(anchor_now / os.path.relpath(path, anchor_before)))
    return beside if beside.exists() else path
