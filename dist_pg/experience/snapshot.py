"""What goes from the learner to the workers."""

from dataclasses import dataclass

import numpy as np

# An actor's weights and its observation normalizer, by their names in torch.
Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Snapshot:
    version: int
    policies: dict[str, Weights]
