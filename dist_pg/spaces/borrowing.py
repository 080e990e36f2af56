"""What another run's actor reads of this task's observation."""

from typing import Any

import numpy as np

from dist_pg.errors import InputError
from dist_pg.spaces import Spaces, brief
from dist_pg.spaces.leaves import Leaf


def columns_for(theirs: Spaces, ours: Spaces, name: str) -> np.ndarray:
    """Their features' places among ours. `name` says whose they are, for an error."""
    if theirs.action != ours.action:
        raise InputError(
            f"The action space of {name} is {brief(theirs.action)}, and not {brief(ours.action)}."
        )
    if not np.array_equal(theirs.actions.half_width, ours.actions.half_width):
        raise InputError(
            f"{name} scales its actions otherwise. Give its policy.action_scale and "
            "policy.widest_action_range."
        )
    if ours.mask and not theirs.mask:
        raise InputError(f"{name} was trained with no action mask, and this task has one.")
    observations, found = ours.observations, []
    offered = {
        _path(x): (x, at) for x, at in zip(observations.leaves, observations.columns, strict=True)
    }
    for leaf in theirs.observations.leaves:
        if _path(leaf) not in offered:
            raise InputError(f"{name} reads {leaf.name}, which this task's observation lacks.")
        own, columns = offered[_path(leaf)]
        if own.space != leaf.space:
            raise InputError(
                f"For {name}, {leaf.name} is {brief(leaf.space)}, and here {brief(own.space)}."
            )
        found.append(np.arange(columns.start, columns.stop))
    return np.concatenate(found)


def _path(leaf: Leaf) -> tuple[Any, ...]:
    """A plain observation goes under the key `observation` once a state or a mask joins it."""
    return leaf.path[1:] if leaf.path[:1] == ("observation",) else leaf.path
