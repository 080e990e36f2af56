"""Writing a file so that a reader, or a crash, sees the old content or the new and never a mix."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes | str, *, durably: bool = True) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        if durably:
            file.flush()
            os.fsync(file.fileno())
    partial.replace(path)
