"""The workers of learners in other processes, as the driver knows them from those learners."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from dist_pg.config import Config
from dist_pg.distributed import staffing
from dist_pg.distributed.seats import Seat
from dist_pg.distributed.staffing import Staffing

log = logging.getLogger(__name__)


class RanksWorkers:
    def __init__(self, config: Config, *, is_embedded: bool) -> None:
        self.is_embedded, self._config = is_embedded, config
        self.first_number = self._earlier_restarts = self._revision = 0
        self._pools = [Staffing()] * config.learners
        self._attributes: dict[str, Any] = {}
        self._unsent: dict[str, Any] | None = None

    @property
    def alive(self) -> int:
        return sum(each.alive for each in self._pools)

    @property
    def restarts(self) -> int:
        return self._earlier_restarts + sum(each.restarts for each in self._pools)

    @property
    def seat(self) -> Seat | None:
        return next((each.seat for each in self._pools if each.seat), None)

    def awaited(self) -> str:
        return staffing.awaited(self._pools, self._config, is_embedded=self.is_embedded)

    def resize(self, config: Config) -> None:
        """Each learner does that when the setting reaches it."""
        self._config = config

    def set_env(self, attributes: Mapping[str, Any], revision: int) -> None:
        self._attributes |= attributes
        self._unsent, self._revision = {**(self._unsent or {}), **attributes}, revision

    def take_unsent(self) -> tuple[dict[str, Any], int] | None:
        unsent, self._unsent = self._unsent, None
        return None if unsent is None else (unsent, self._revision)

    def follow(self, pools: Sequence[Staffing]) -> None:
        before, roomless = (sum(x.roomless for x in each) for each in (self._pools, pools))
        if roomless != before and len(pools) > 1:
            log.info("%s", staffing.about_room(self._config.worker_count, roomless))
        self._pools = list(pools)

    def start_anew(self) -> None:
        """Workers end with their learners. The next get other seeds and the same attributes."""
        self._earlier_restarts = self.restarts
        self.first_number = max(self.first_number, *(each.next_number for each in self._pools))
        self._pools, self._unsent = [Staffing()] * len(self._pools), dict(self._attributes)

    def due(self, steps: int, gathered: Sequence[int]) -> list[int]:
        """What each rank still lacks of its part of so many, which goes by its environments."""
        envs = [each.envs for each in self._pools]
        parts = envs if any(envs) else [1] * len(envs)
        pairs = zip(parts, gathered, strict=True)
        return [max(math.ceil(steps * part / sum(parts)) - own, 0) for part, own in pairs]
