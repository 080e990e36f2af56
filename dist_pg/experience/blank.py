"""A batch of zeros, for a learner that has to go through its motions with no real steps."""

import numpy as np

from dist_pg.experience.batch import Batch, from_lanes
from dist_pg.spaces import Spaces


def blank_batch(
    spaces: Spaces, memory_width: int, *, steps: int = 1, lanes: int = 1
) -> Batch[np.ndarray]:
    shape = steps, lanes
    return from_lanes(
        version=0,
        boxes=spaces.actions.continuous,
        observation=spaces.rows.zeros(steps * lanes).reshape(*shape, -1),
        action=np.zeros((*shape, spaces.actions.size), np.float32),
        log_prob=np.zeros(shape, np.float32),
        reward=np.zeros(shape, np.float32),
        terminated=np.zeros(shape, bool),
        truncated=np.zeros(shape, bool),
        final_observation=spaces.rows.zeros(lanes),
        counted=np.ones(shape, bool),
        first_memory=np.zeros((lanes, memory_width), np.float32),
    )
