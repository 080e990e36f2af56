"""What feeds a learner: the batches of its own workers, gathered for one update at a time."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from dist_pg.experience.batch import Batch
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Opponent, Snapshot
from dist_pg.learning.learner import Learner
from dist_pg.progress.receipt import Receipt
from dist_pg.sampling.sources import Source


class Feed(Protocol):
    """What the loop needs, whether the batches reach its own process or other nodes."""

    def gather(self, opponent: Opponent | None) -> Iterator[Receipt]:
        """Have today's policy sampled, until an update's fresh steps have come."""

    def update(self) -> dict[str, float]:
        """Train on those. It has no metrics if all have become too old meanwhile."""


class OwnFeed:
    """For a learner in this process."""

    def __init__(self, learner: Learner, source: Source) -> None:
        self._learner, self._source = learner, source
        self._snapshots: deque[Snapshot] = deque(maxlen=learner.config.lag + 1)
        self._batches: list[Batch[np.ndarray]] = []

    @property
    def snapshot(self) -> Snapshot:
        """The one to sample with."""
        return self._snapshots[0]

    def gather(self, opponent: Opponent | None) -> Iterator[Receipt]:
        self.begin(opponent)
        return self.take(self._source.deliveries(self.snapshot), self._learner.config.fresh_steps)

    def begin(self, opponent: Opponent | None) -> None:
        self._snapshots.append(dataclasses.replace(self._learner.snapshot(), opponent=opponent))

    def take(self, deliveries: Iterable[Delivery], missing: int) -> Iterator[Receipt]:
        """Until so many steps have come that are not too old."""
        for delivery in deliveries:
            is_accepted = self._learner.accepts(delivery.version)
            yield Receipt.of(delivery, self._learner.config, is_accepted=is_accepted)
            if is_accepted:
                self._batches += delivery.batches
                missing -= delivery.steps
            if missing <= 0:
                return

    def update(self) -> dict[str, float]:
        batches, self._batches = self._batches, []
        # A resize may have lowered max_lag while they were gathered.
        return self._learner.update([x for x in batches if self._learner.accepts(x.version)])
