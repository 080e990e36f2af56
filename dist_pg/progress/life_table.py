"""The recent policy's return, where so many environments run that finished episodes are old.

With 1,000 environments, an episode of 1,000 steps began a million steps ago. So this puts an
episode together from recent steps of all of them, as a life table does with a life: at each age,
the mean reward and the chance of ending.
"""

import numpy as np

from dist_pg.experience.delivery import Delivery

# An estimate is given once no more than this share of episodes outlives the ages that were seen.
_UNSEEN_SHARE = 0.05


class LifeTable:
    def __init__(self, *, visits: int, max_age: int) -> None:
        """Each age remembers about its last `visits` steps."""
        self._visits, self._max_age = visits, max_age
        self._sums = np.zeros((3, 0))  # by age: the steps, their rewards, and those that ended

    def add(self, delivery: Delivery, since: int = 0) -> None:
        """Only the episodes that began under the environments' revision `since`, or a later one."""
        [batch] = delivery.batches
        first = batch.lengths.cumsum() - batch.lengths
        # A lane's first segment goes on with an episode, and any other begins one.
        opens_lane = batch.opens_lane[first]
        ages, is_shortened = np.zeros_like(first), np.zeros_like(opens_lane)
        ages[opens_lane], is_shortened[opens_lane] = delivery.first_age, delivery.first_is_shortened
        age = np.arange(batch.steps) + np.repeat(ages - first, batch.lengths)
        # A first episode that is cut short has not ended; it is only seen no further.
        has_ended = batch.terminated | (batch.truncated & ~np.repeat(is_shortened, batch.lengths))
        revisions = np.full_like(first, delivery.revision)
        revisions[opens_lane] = delivery.first_revision
        kept = (age < self._max_age) & np.repeat(revisions >= since, batch.lengths)
        size = max(self._sums.shape[1], age[kept].max(initial=0) + 1)
        weights = None, batch.reward[kept], has_ended[kept]
        new = np.stack([np.bincount(age[kept], each, size) for each in weights])
        old = np.pad(self._sums, ((0, 0), (0, size - self._sums.shape[1])))
        self._sums = old * np.exp(-new[0] / self._visits) + new

    def return_and_length(self) -> tuple[float, float] | None:
        steps, rewards, endings = self._sums
        seen = np.cumprod(steps > 0, dtype=bool)
        survival = np.cumprod(np.append(1, 1 - endings[seen] / steps[seen]))
        if survival[-1] > _UNSEEN_SHARE:
            return None
        return float(survival[:-1] @ (rewards[seen] / steps[seen])), float(survival[:-1].sum())
