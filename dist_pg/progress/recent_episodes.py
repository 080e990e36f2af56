"""Which episodes make `episode/return`: the recent ones, and none from before the task changed."""

from collections import deque
from collections.abc import Iterable, Sequence

from dist_pg.config import Config
from dist_pg.progress.life_table import LifeTable
from dist_pg.progress.receipt import RECENT_EPISODES, Receipt, needs_life_table

_MAX_AGE = 100_000


class Window:
    """The latest episodes that began under the environments' revision `since`, or a later one."""

    def __init__(self, since: int, episodes: Iterable[tuple[float, int]] = ()) -> None:
        self.since, self.episodes = since, deque(episodes, RECENT_EPISODES)
        self.estimate: Sequence[float] | None = None  # return and length, by the life table
        self._life_table: LifeTable | None = None

    def add(self, receipt: Receipt, *, by_life_table: bool) -> None:
        self.episodes.extend(each[:2] for each in receipt.episodes if each[2] >= self.since)
        if by_life_table:
            table = self._life_table or LifeTable(visits=RECENT_EPISODES, max_age=_MAX_AGE)
            table.add(receipt.steps_by_age, self.since)
        self._life_table = table if by_life_table else None

    def refresh_estimate(self) -> None:
        self.estimate = self._life_table.return_and_length() if self._life_table else None

    def rests_on(self, episodes: int) -> bool:
        """Among very many environments, the first to end say nothing of the rest."""
        has_estimate = self._life_table is None or self.estimate is not None
        return len(self.episodes) >= episodes and has_estimate


class RecentEpisodes:
    """After a change there is no return until enough episodes of the new task have ended.

    A task that changes again before that, as one that is annealed does, would never get one. Its
    changing is then part of the task, and the episodes count from where that began.
    """

    def __init__(self, episodes: Iterable[tuple[float, int]], revision: int = 0) -> None:
        self.of_present_task = Window(revision, episodes)
        self._of_moving_task: Window | None = None
        self.is_settled = True
        self._by_life_table, self._enough = False, RECENT_EPISODES

    @property
    def counted(self) -> Window:
        return self._of_moving_task or self.of_present_task

    @property
    def has_return(self) -> bool:
        return bool(self.counted.episodes) and (self.is_settled or self.is_moving)

    @property
    def is_moving(self) -> bool:
        return self._of_moving_task is not None

    def follow(self, config: Config) -> None:
        """Choose how to measure the return, by the run's number of environments."""
        self._by_life_table = needs_life_table(config)
        self._enough = min(RECENT_EPISODES, config.parallel_envs)

    def note_change(self, revision: int) -> None:
        self._of_moving_task = None if self.is_settled else self.counted
        self.of_present_task, self.is_settled = Window(revision), False

    def add(self, receipt: Receipt) -> None:
        for window in {self.of_present_task, self.counted}:
            window.add(receipt, by_life_table=self._by_life_table)

    def refresh(self) -> None:
        for window in {self.of_present_task, self.counted}:
            window.refresh_estimate()
        if self.of_present_task.rests_on(self._enough):
            self._of_moving_task, self.is_settled = None, True
