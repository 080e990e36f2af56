"""Sampling for a moment, only to see whether the environments get along with their attributes."""

import time
from collections.abc import Mapping
from typing import Any

from dist_pg.experience.snapshot import Snapshot
from dist_pg.process import interrupts
from dist_pg.sampling.sampler import Assignment, Sampler

_MOST_ENVS = 64
_SECONDS = 3.0


def rehearse(assignment: Assignment, snapshot: Snapshot, attributes: Mapping[str, Any]) -> None:
    """One batch, and on to an episode's end if that comes soon."""
    config = assignment.config
    sampler = Sampler(assignment, 0, attributes, min(config.most_envs_per_worker, _MOST_ENVS))
    try:
        deadline = time.monotonic() + _SECONDS
        while not sampler.sample(snapshot, config.fragment).episodes:
            if time.monotonic() > deadline:
                return
    finally:
        interrupts.close_quietly(sampler.close)
