"""How a benchmark and a peer's script talk: a job in, and rows like dist_pg's own metrics out."""

import json
import sys
import time
from collections import deque
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

# `env`, `seed` and `recipe`: settings in dist_pg's terms, or None for the peer's published ones.
job = json.loads(sys.argv[1], object_hook=lambda fields: SimpleNamespace(**fields))
returns: deque[float] = deque(maxlen=32)


def report(steps: int) -> None:
    """Call after each update."""
    row = {"time": time.time(), "step": steps}
    if returns:
        row["episode/return"] = mean(returns)
    with Path("run/metrics.jsonl").open("a") as file:
        print(json.dumps(row), file=file)
