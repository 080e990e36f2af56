"""Getting secrets to a job, though Ray's dashboard shows its variables and its files stay on disk.

They travel in two halves, a one-time pad among the files and the rest in a variable. Either half
alone is random bytes.
"""

import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path

_VARIABLE, _FILE = "DIST_PG_HALF_OF_SECRETS", "dist_pg_other_half.bin"
_BLOCK = 256  # so that the length says little


def split(values: Mapping[str, str], working_dir: Path) -> dict[str, str]:
    """Writes one half, and returns the job's variables with the other."""
    if not values:
        return {}
    text = json.dumps(values).encode()
    text += b" " * (-len(text) % _BLOCK)
    (working_dir / _FILE).write_bytes(pad := secrets.token_bytes(len(text)))
    return {_VARIABLE: _xor(text, pad).hex()}


def receive() -> None:
    """In a job, set the variables that its submitter has sent."""
    if half := os.environ.pop(_VARIABLE, None):
        os.environ.update(json.loads(_xor(bytes.fromhex(half), Path(_FILE).read_bytes())))


def _xor(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))
