"""What goes from the learner to the workers."""

from dataclasses import dataclass, field

import numpy as np

# An actor's weights and its observation normalizer, by their names in torch.
Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Opponent:
    """An earlier version of a run's policies."""

    version: int
    policies: dict[str, Weights]


@dataclass(frozen=True)
class Snapshot:
    version: int
    policies: dict[str, Weights]
    # By policy: the std of the lasting noise on each Box entry. With none, there is no such noise.
    drift: dict[str, np.ndarray] = field(default_factory=dict)
    opponent: Opponent | None = None  # One of the league, however many that holds.
