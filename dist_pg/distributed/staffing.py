"""How a pool's workers are doing, in a few numbers that a learner can send to the driver."""

from collections.abc import Collection
from typing import NamedTuple

from dist_pg.config import Config
from dist_pg.distributed.seats import Seat


class Staffing(NamedTuple):
    alive: int = 0  # the workers that are sampling
    envs: int = 0  # of those
    starting: int = 0
    roomless: int = 0
    restarts: int = 0
    next_number: int = 0
    seat: Seat | None = None  # that of some worker


def awaited(pools: Collection[Staffing], config: Config, *, is_embedded: bool) -> str:
    """What keeps a batch from arriving, to follow "Waiting for"."""
    if any(each.alive for each in pools):
        return "a batch from the workers"
    if any(each.starting for each in pools):
        return "the workers to build their environments"
    if is_embedded:
        return "the workers to start"
    needs = f"{config.cluster.cpus_per_worker:g} CPUs and {config.cluster.gpus_per_worker:g} GPUs"
    return f"room on the cluster for a worker, which takes {needs}"


def about_room(wanted: int, roomless: int) -> str:
    rest = "; the rest join as room appears" if roomless else ""
    return f"{wanted - roomless} of {wanted} workers have room{rest}."
