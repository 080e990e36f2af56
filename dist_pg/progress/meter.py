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
from dist_pg.progress.receipt import RECENT_EPISODES, Receipt
from dist_pg.progress.recent_episodes import RecentEpisodes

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
    random_return: float | None = None  # on the task of that evaluation, once the run has ended
    diagnosis: str | None = None  # if it has ended no better than that
    estimate: Sequence[float] | None = None  # return and length by the life table, if it is in use
    are_returns_outdated: bool = False  # Not all of them are of the present task.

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
        # The environments' latest revisions to have got through a batch, and through an episode.
        self.sampled_revision = self.played_revision = 0
        self._recent = RecentEpisodes(_episodes_to_go_on_with(totals))
        self._info_names: set[str] = set()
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
        self._recent.follow(config)

    @property
    def has_settled_task(self) -> bool:
        return self._recent.is_settled

    @property
    def has_moving_task(self) -> bool:
        return self._recent.is_moving

    @property
    def has_return(self) -> bool:
        return self._recent.has_return

    @property
    def dependable_return(self) -> float | None:
        """`episode/return`, if it rests on a full count of episodes, all of the present task."""
        is_full = self._recent.of_present_task.rests_on(RECENT_EPISODES)
        return self.totals.return_mean if is_full else None

    def note_change(self, revision: int) -> None:
        """The environments have changed, so what they have shown is of another task."""
        self._recent.note_change(revision)
        self.totals.are_returns_outdated = True
        if not self._recent.is_moving:
            self.latest = {n: x for n, x in self.latest.items() if n not in self._info_names}

    def go_back_to(self, earlier: Totals, revision: int) -> None:
        """What a lost policy has earned counts no more, nor do the episodes that it has begun."""
        self.totals = dataclasses.replace(
            earlier,
            best_return=self.totals.best_return,
            worker_restarts=self.totals.worker_restarts,
        )
        self._recent = RecentEpisodes(_episodes_to_go_on_with(earlier), revision)
        self.take_row()

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        # Start-up is not waiting: the clock begins with the first batch.
        self._add_seconds(activity, time.perf_counter() - max(began, self._started or began))

    def count(self, receipt: Receipt) -> None:
        totals = self.totals
        if self._started is None:
            self._started = time.perf_counter() - receipt.busy_seconds / receipt.deliveries
        self._add_seconds("worker busy", receipt.busy_seconds)
        self._add_seconds("worker idle", receipt.idle_seconds)
        self.sampled_revision = max(self.sampled_revision, receipt.revision)
        self.played_revision = max([self.played_revision, *(x[2] for x in receipt.episodes)])
        self._recent.add(receipt)
        for kind in receipt.notices.keys() - self._noticed:
            log.warning("%s", receipt.notices[kind])
            self._noticed.add(kind)
        totals.spoiled_episodes += receipt.spoiled_episodes
        totals.episodes += receipt.episode_count
        self._count_infos(receipt)
        if receipt.is_accepted:
            self._steps += receipt.steps
        else:
            totals.dropped_steps += receipt.steps

    def count_update(self, metrics: dict[str, float], *, alive: int, restarts: int) -> None:
        assert self._started is not None
        self.latest |= metrics
        self.latest |= (infos := self._update_infos.take_means())
        self._info_names.update(infos)
        self._alive = alive
        self.steps_per_s = self._steps / (time.perf_counter() - self._started)
        self._row_updates.append(metrics)
        self._refresh_returns()
        self.totals.updates += 1
        self.totals.lag_sum += metrics["lag/mean"]
        self.totals.ess_sum += metrics["weights/ess"]
        self.totals.worker_restarts = self._earlier_restarts + restarts

    def current(self) -> dict[str, float]:
        """The latest value of every metric, whether or not a row has had it yet."""
        return _finite(self.latest) | self._running_totals()

    def has_logged(self, name: str) -> bool:
        return name in self.latest or name in self._info_names or name in self._running_totals()

    def take_row(self) -> dict[str, float]:
        """The metrics since the last row: means over its updates. Empty if there were none."""
        updates = self._row_updates
        if not updates:
            return {}
        names = dict.fromkeys(name for update in updates for name in update)
        row = {name: fmean(each[name] for each in updates if name in each) for name in names}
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

    def _count_infos(self, receipt: Receipt) -> None:
        """Not those from before the task changed. Only `info/` is about steps, and not episodes."""
        since = self._recent.counted.since
        if receipt.revision < since:
            return
        are_episodes_new = receipt.oldest_revision >= since
        for name, (total, count) in receipt.infos.items():
            if are_episodes_new or name.startswith("info/"):
                self._row_infos.add_total(name, total, count)
                self._update_infos.add_total(name, total, count)

    def _refresh_returns(self) -> None:
        """While there is no return, the totals keep the last that there was."""
        totals, recent = self.totals, self._recent
        recent.refresh()
        if recent.has_return:
            totals.returns = [earned for earned, _ in recent.counted.episodes]
            totals.lengths = [length for _, length in recent.counted.episodes]
            totals.estimate, totals.are_returns_outdated = recent.counted.estimate, recent.is_moving

    def _running_totals(self) -> dict[str, float]:
        totals, has_return = self.totals, self._recent.has_return
        metrics = {
            "episode/return": totals.return_mean if has_return else None,
            "episode/length": totals.length_mean if has_return else None,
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


def _episodes_to_go_on_with(totals: Totals) -> list[tuple[float, int]]:
    episodes = zip(totals.returns, totals.lengths, strict=True)
    return [] if totals.are_returns_outdated else list(episodes)


def _waiting_shares(seconds: defaultdict[str, float]) -> tuple[float, float]:
    def share(idle: str, busy: str) -> float:
        return seconds[idle] / ((seconds[idle] + seconds[busy]) or 1)

    return share("waiting", "learning"), share("worker idle", "worker busy")


def _finite(metrics: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
