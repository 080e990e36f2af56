"""What the roles of a live run share. None of them knows another's fields."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dist_pg.config import Config
from dist_pg.distributed.feed import Feed
from dist_pg.learning.interface import BaseLearner
from dist_pg.learning.league import League
from dist_pg.progress.meter import Meter
from dist_pg.sampling.sampler import Assignment
from dist_pg.sampling.sources import Source

if TYPE_CHECKING:
    from dist_pg.distributed.pool import WorkerPool
    from dist_pg.distributed.ranks_workers import RanksWorkers


@dataclass
class RunState:
    assignment: Assignment
    config: Config  # as `scale` and callbacks have changed it; checkpoints store this one
    learner: BaseLearner  # Its own config also has the workers and the reuse of the moment.
    meter: Meter
    league: League | None = None
    # `processes.py` sets these, and replaces the learner if that is to run elsewhere.
    feed: Feed | None = None
    source: "Source | RanksWorkers | None" = None
    pool: "WorkerPool | RanksWorkers | None" = None  # the source, if that has workers
    env_revision: int = 0  # Episodes that began under different ones are not averaged together.

    def set_env(self, attributes: Mapping[str, Any], *, is_change: bool) -> None:
        assert self.source
        self.source.set_env(attributes, self.env_revision + is_change)
        self.env_revision += is_change
