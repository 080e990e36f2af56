"""Copied into each MLflow model, which then loads where dist_pg is not installed."""

import sys
from pathlib import Path
from typing import Any


def _load_pyfunc(data: str) -> Any:
    sys.path.append(str(Path(data) / "code.zip"))
    from dist_pg.storage.served_policy import ServedPolicy

    return ServedPolicy(Path(data) / "policy.safetensors")
