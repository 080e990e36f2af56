"""A task's symmetry, such as that of left and right, as numbers that a learner can be sent."""

from typing import NamedTuple

import numpy as np


class Mirror(NamedTuple):
    """Each is `[n + 1, n]`, and takes a row `x` to `x @ matrix[:-1] + matrix[-1]`."""

    observation: np.ndarray  # of the actor's features
    action: np.ndarray  # in the policy's units
