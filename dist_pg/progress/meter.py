"""Counts what the loop does, and turns the counts into rows of metrics."""

import dataclasses
import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from dist_pg.config import Config
from dist_pg.envs.infos import InfoSums
from dist_pg.experience.delivery import Delivery
from dist_pg.progress.life_table import LifeTable

RECENT_EPISODES = 32
# With more environments, the recent episodes took too long to describe the recent policy.
MOST_ENVS_FOR_EPISODES = 64
_MAX_AGE = 100_000

log = logging.getLogger(__name__)


@dataclass
class Totals:
    """What a run has counted over all its attempts. Kept in checkpoints."""

    returns: list[float] = field(default_factory=list)  # of the recent episodes
    lengths: list[int] = field(default_factory=list)
    episodes: int = 0
    spoiled_episodes: int = 0
    dropped_steps: int = 0
    worker_restarts: int = 0
    updates: int = 0
    lag_sum: float = 0.0
    ess_sum: float = 0.0
    best_return: float | None = None  # in evaluation
    evaluation_return: float | None = None  # in the latest one
    estimate: Sequence[float] | None = None  # return and length by the life table, if it is in use

    @property
    def return_mean(self) -> float | None:
        if self.estimate:
            return self.estimate[0]
        return fmean(self.returns) if self.returns else None

    @property
    def length_mean(self) -> float | None:
        if self.estimate:
            return self.estimate[1]
        return fmean(self.lengths) if self.lengths else None

    @property
    def lag_mean(self) -> float | None:
        return self.lag_sum / self.updates if self.updates else None

    @property
    def ess_mean(self) -> float | None:
        return self.ess_sum / self.updates if self.updates else None


class Meter:
    def __init__(self, totals: Totals) -> None:
        self.totals = dataclasses.replace(totals)
        self.latest: dict[str, float] = {}  # of each metric that is not a running total
        if totals.evaluation_return is not None:
            self.latest["evaluation/return"] = totals.evaluation_return
        self.steps_per_s: float | None = None
        self.recent_waiting: tuple[float, float] | None = None  # as `take_waiting` last gave it
        self._earlier_restarts = totals.worker_restarts
        self._life_table: LifeTable | None = None
        self._noticed: set[str] = set()
        self._started: float | None = None
        self._steps = self._alive = 0
        self._seconds: defaultdict[str, float] = defaultdict(float)
        self._recent_seconds: defaultdict[str, float] = defaultdict(float)
        self._update_infos = InfoSums()
        # These cover the time since the last row.
        self._row_seconds: defaultdict[str, float] = defaultdict(float)
        self._row_infos = InfoSums()
        self._row_updates: list[dict[str, float]] = []

    def follow(self, config: Config) -> None:
        """Choose how to measure the return, by the run's number of environments."""
        if config.parallel_envs <= MOST_ENVS_FOR_EPISODES or config.sampling.whole_episodes:
            self._life_table = None
        elif self._life_table is None:
            self._life_table = LifeTable(visits=RECENT_EPISODES, max_age=_MAX_AGE)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        # Start-up is not waiting: the clock begins with the first batch.
        self._add_seconds(activity, time.perf_counter() - max(began, self._started or began))

    def count_delivery(self, delivery: Delivery, *, accepted: bool) -> None:
        totals = self.totals
        if self._started is None:
            self._started = time.perf_counter() - delivery.busy_seconds
        self._add_seconds("worker busy", delivery.busy_seconds)
        self._add_seconds("worker idle", delivery.idle_seconds)
        if self._life_table:
            self._life_table.add(delivery)
        for kind in delivery.notices.keys() - self._noticed:
            log.warning("%s", delivery.notices[kind])
            self._noticed.add(kind)
        totals.spoiled_episodes += delivery.spoiled_episodes
        totals.episodes += len(delivery.episodes)
        recent = delivery.episodes[-RECENT_EPISODES:]
        totals.returns = [*totals.returns, *(earned for earned, _ in recent)][-RECENT_EPISODES:]
        totals.lengths = [*totals.lengths, *(length for _, length in recent)][-RECENT_EPISODES:]
        for name, (total, count) in delivery.infos.items():
            self._row_infos.add_total(name, total, count)
            self._update_infos.add_total(name, total, count)
        if accepted:
            self._steps += delivery.steps
        else:
            totals.dropped_steps += delivery.steps

    def count_update(self, metrics: dict[str, float], *, alive: int, restarts: int) -> None:
        assert self._started is not None
        self.latest |= metrics
        self.latest |= self._update_infos.take_means()
        self._alive = alive
        self.steps_per_s = self._steps / (time.perf_counter() - self._started)
        self._row_updates.append(metrics)
        self.totals.estimate = self._life_table.return_and_length() if self._life_table else None
        self.totals.updates += 1
        self.totals.lag_sum += metrics["lag/mean"]
        self.totals.ess_sum += metrics["weights/ess"]
        self.totals.worker_restarts = self._earlier_restarts + restarts

    def current(self) -> dict[str, float]:
        """The latest value of every metric, whether or not a row has had it yet."""
        return _finite(self.latest) | self._running_totals()

    def take_row(self) -> dict[str, float]:
        """The metrics since the last row: means over its updates. Empty if there were none."""
        updates = self._row_updates
        if not updates:
            return {}
        row = {name: fmean(update[name] for update in updates) for name in updates[0]}
        for name in (
            "lag/max",
            "weights/max",
            "outliers/observation_stds",
            "outliers/critic_restarts",
        ):
            row[name] = max(update[name] for update in updates)
        learner_waiting, workers_waiting = _waiting_shares(self._row_seconds)
        waiting = {"waiting/learner": learner_waiting, "waiting/workers": workers_waiting}
        self.latest |= waiting
        self._row_updates = []
        self._row_seconds.clear()
        return _finite(row | waiting | self._running_totals() | self._row_infos.take_means())

    def _running_totals(self) -> dict[str, float]:
        totals = self.totals
        metrics = {
            "episode/return": totals.return_mean,
            "episode/length": totals.length_mean,
            "episode/count": totals.episodes,
            "episode/spoiled": totals.spoiled_episodes or None,
            "lag/dropped_steps": totals.dropped_steps,
            "learner/updates": totals.updates,
            "speed/steps_per_s": self.steps_per_s,
            "workers/alive": self._alive,
            "workers/restarts": totals.worker_restarts,
        }
        return {name: value for name, value in metrics.items() if value is not None}

    @property
    def waiting_shares(self) -> tuple[float, float]:
        """The shares of this attempt's time that the learner and the workers have waited."""
        return _waiting_shares(self._seconds)

    def take_waiting(self) -> tuple[float, float] | None:
        """The same shares since the last call, or None if no update has ended since."""
        if not self._recent_seconds["learning"]:
            return None
        self.recent_waiting = _waiting_shares(self._recent_seconds)
        self._recent_seconds.clear()
        return self.recent_waiting

    def _add_seconds(self, activity: str, seconds: float) -> None:
        self._recent_seconds[activity] += seconds
        self._seconds[activity] += seconds
        self._row_seconds[activity] += seconds


def _waiting_shares(seconds: defaultdict[str, float]) -> tuple[float, float]:
    def share(idle: str, busy: str) -> float:
        return seconds[idle] / ((seconds[idle] + seconds[busy]) or 1)

    return share("waiting", "learning"), share("worker idle", "worker busy")


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
