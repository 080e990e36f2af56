"""What comes back from a worker."""

from dataclasses import dataclass, field

import numpy as np

from dist_pg.experience.batch import Batch


@dataclass(frozen=True)
class Delivery:
    """A batch for each policy, all under one snapshot, with what only the worker can know."""

    batches: list[Batch[np.ndarray]]
    episodes: list[tuple[float, int]]  # return and length of those that ended in the batches
    infos: dict[str, tuple[float, int]]  # the sum and the count of each number in `info`
    busy_seconds: float
    idle_seconds: float  # since the worker's previous delivery
    # Lanes are counted through all the batches.
    first_is_shortened: np.ndarray  # by lane: whether that episode is to be cut short
    # The environments' revision rises with each change that `set_env` makes.
    revision: int
    episode_revisions: list[int]  # under which each of `episodes` began
    first_revision: np.ndarray  # by lane: under which its first episode began
    # Of the games against the league: the opponent's version, and the lead over it in return.
    matches: list[tuple[int, float]] = field(default_factory=list)
    spoiled_episodes: int = 0  # by a NaN or an infinity
    notices: dict[str, str] = field(default_factory=dict)  # The run shows one of each kind.

    @property
    def version(self) -> int:
        return self.batches[0].version

    @property
    def steps(self) -> int:
        return sum(batch.steps for batch in self.batches)
