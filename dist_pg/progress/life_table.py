"""The recent policy's return, where so many environments run that finished episodes are old.

With 1,000 environments, an episode of 1,000 steps began a million steps ago. So this puts an
episode together from recent steps of all of them, as a life table does with a life: at each age,
the mean reward and the chance of ending.
"""

import numpy as np

from dist_pg.experience.batch import Delivery

# An estimate is given once no more than this share of episodes outlives the ages that were seen.
_UNSEEN_SHARE = 0.05


class LifeTable:
    def __init__(self, *, visits: int, max_age: int) -> None:
        """Each age remembers about its last `visits` steps."""
        self._visits, self._max_age = visits, max_age
        self._sums = np.zeros((3, 0))  # by age: the steps, their rewards, and those that ended

    def add(self, delivery: Delivery) -> None:
        batch = delivery.batch
        done = batch.terminated | batch.truncated
        time = np.arange(len(done))[:, None]
        starts = np.where(done[:-1], time[1:], -delivery.first_age)
        age = time - np.maximum.accumulate(np.vstack([-delivery.first_age, starts]))
        # A first episode that is cut short has not ended; it is only seen no further.
        is_cut = delivery.first_is_shortened & (done.cumsum(0) == 1) & ~batch.terminated
        kept = (age < self._max_age) & (time < batch.length)
        size = max(self._sums.shape[1], age[kept].max(initial=0) + 1)
        weights = None, batch.reward[kept], (done & ~is_cut)[kept]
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
