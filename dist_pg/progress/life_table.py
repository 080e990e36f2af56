"""The recent policy's return, where so many environments run that finished episodes are old.

With 1,000 environments, an episode of 1,000 steps began a million steps ago. So this puts an
episode together from recent steps of all of them, as a life table does with a life: at each age,
the mean reward and the chance of ending.
"""

import numpy as np

from dist_pg.experience.delivery import Delivery

# An estimate is given once no more than this share of episodes outlives the ages that were seen.
_UNSEEN_SHARE = 0.05
# A table of steps has a row for each: the revision of the environments under which their episodes
# began, their age, their count, the sum of their rewards, and how many ended their episode.
NO_STEPS = np.zeros((0, 5))


def table_of_steps(delivery: Delivery) -> np.ndarray:
    age, reward, terminated, truncated, opens_lane, lengths = (
        np.concatenate([getattr(batch, name) for batch in delivery.batches])
        for name in ("age", "reward", "terminated", "truncated", "opens_lane", "lengths")
    )
    # A lane's first segment goes on with an episode, and any other begins one.
    goes_on = opens_lane[lengths.cumsum() - lengths]
    is_shortened, revisions = np.zeros_like(goes_on), np.full_like(lengths, delivery.revision)
    is_shortened[goes_on] = delivery.first_is_shortened
    revisions[goes_on] = delivery.first_revision
    # A first episode that is cut short has not ended; it is only seen no further.
    has_ended = terminated | (truncated & ~np.repeat(is_shortened, lengths))
    return np.stack([np.repeat(revisions, lengths), age, np.ones(len(age)), reward, has_ended], 1)


def summed(steps: np.ndarray) -> np.ndarray:
    """Such a table with one row for each revision and age."""
    key = steps[:, 0] * (steps[:, 1].max(initial=0) + 1) + steps[:, 1]
    _, first, row = np.unique(key, return_index=True, return_inverse=True)
    return np.column_stack([steps[first, :2], *(np.bincount(row, x) for x in steps.T[2:])])


class LifeTable:
    def __init__(self, *, visits: int, max_age: int) -> None:
        """Each age remembers about its last `visits` steps."""
        self._visits, self._max_age = visits, max_age
        self._sums = np.zeros((3, 0))  # by age: the steps, their rewards, and those that ended

    def add(self, steps: np.ndarray, since: int = 0) -> None:
        """Only the episodes that began under the environments' revision `since`, or a later one."""
        _, age, *counts = steps[(steps[:, 0] >= since) & (steps[:, 1] < self._max_age)].T
        age = age.astype(int)
        size = max(self._sums.shape[1], age.max(initial=0) + 1)
        new = np.stack([np.bincount(age, each, size) for each in counts])
        old = np.pad(self._sums, ((0, 0), (0, size - self._sums.shape[1])))
        self._sums = old * np.exp(-new[0] / self._visits) + new

    def return_and_length(self) -> tuple[float, float] | None:
        steps, rewards, endings = self._sums
        seen = np.cumprod(steps > 0, dtype=bool)
        survival = np.cumprod(np.append(1, 1 - endings[seen] / steps[seen]))
        if survival[-1] > _UNSEEN_SHARE:
            return None
        return float(survival[:-1] @ (rewards[seen] / steps[seen])), float(survival[:-1].sum())
