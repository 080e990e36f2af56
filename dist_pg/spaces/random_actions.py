"""Any allowed action, with equal chance."""

from typing import Any

import numpy as np

from dist_pg.spaces import Spaces


def random_actions(spaces: Spaces, encoded: np.ndarray, generator: np.random.Generator) -> Any:
    """One for each row of encoded observations, as a policy would sample them."""
    actions, count = spaces.actions, len(encoded)
    scores = generator.random((count, sum(actions.choices)))
    if spaces.mask is not None:
        scores += encoded[:, spaces.mask] > 0
    parts = np.split(scores, np.cumsum(actions.choices, dtype=int), axis=1)[:-1]
    boxes = generator.uniform(-1, 1, (count, actions.continuous))
    return np.column_stack([boxes, *(part.argmax(1) for part in parts)])


def one_at_random(spaces: Spaces, observation: Any, generator: np.random.Generator) -> Any:
    """A member of the action space."""
    encoded = spaces.observations.encode(observation)[None]
    return spaces.actions.decode(random_actions(spaces, encoded, generator))[0]
