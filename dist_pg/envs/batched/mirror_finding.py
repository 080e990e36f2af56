"""A task's `mirror` as matrices, found by showing it each entry in turn."""

from typing import Any

import numpy as np

from dist_pg.envs.batched.mujoco_task import MujocoTask, listed_parts
from dist_pg.errors import InputError
from dist_pg.spaces import Spaces
from dist_pg.spaces.mirror import Mirror

_PROBES = 4


def of_task(task: MujocoTask, spaces: Spaces) -> Mirror | None:
    """`task` has started, and is then thrown away."""
    if type(task).mirror is MujocoTask.mirror:
        return None
    features, actions = spaces.of_actor.features, spaces.actions
    if actions.choices or actions.leaves[0].path:
        raise InputError("mirror() is for an action_space that is a Box.")
    size = features + actions.size
    probes = np.random.default_rng(0).normal(size=(_PROBES, size))
    images = _mirrored(task, spaces, np.vstack([np.eye(size), np.zeros(size), probes]))
    if images is None:
        return None
    offset = images[size]
    linear = images[:size] - offset
    is_apart = not (linear[:features, features:].any() or linear[features:, :features].any())
    if not (is_apart and np.allclose(probes @ linear + offset, images[-_PROBES:], atol=1e-5)):
        raise InputError(
            "mirror() may only swap entries, change their signs or shift them, and the same way "
            "in every state."
        )
    twice = images[-_PROBES:] @ linear + offset
    if (wrong := ~np.isclose(twice, probes, atol=1e-5).all(0)).any():
        entry = int(wrong.argmax())
        where = (
            f"{entry} of the observation"
            if entry < features
            else f"{entry - features} of the action"
        )
        raise InputError(f"Twice mirror() should change nothing, but it changes entry {where}.")
    matrix = np.vstack([linear, offset])
    return Mirror(matrix[[*range(features), -1], :features], matrix[features:, features:])


def _mirrored(task: MujocoTask, spaces: Spaces, rows: np.ndarray) -> np.ndarray | None:
    """Each row has the actor's features, and then an action in the policy's units."""
    sample, actions, count = task.observed(), spaces.actions, len(rows)
    by_key: dict[Any, Any] = sample if isinstance(sample, dict) else {None: sample}
    read = [leaf.path[0] if leaf.path else None for leaf in spaces.of_actor.observations.leaves]
    given: dict[Any, Any] = {}
    start = 0
    for key in dict.fromkeys([*read, *by_key]):
        parts = []
        for part in listed_parts(by_key[key]):
            width = np.size(part[0])
            values = (
                rows[:, start : start + width].copy() if key in read else np.zeros((count, width))
            )
            parts.append(values.reshape(count, *np.shape(part)[1:]))
            start += width * (key in read)
        given[key] = parts[0] if isinstance(by_key[key], np.ndarray) else parts
    action = actions.to_env_units(rows[:, start:]).reshape(count, *actions.leaves[0].shape)
    if (answer := task.mirror(given if isinstance(sample, dict) else given[None], action)) is None:
        return None
    try:
        seen, acted = answer
        seen = seen if isinstance(sample, dict) else {None: seen}
        flat = [np.reshape(part, (count, -1)) for key in read for part in listed_parts(seen[key])]
        return np.hstack([*flat, actions.from_env_units(acted)]).reshape(rows.shape)
    except (LookupError, TypeError, ValueError):
        keys = f", with at least the keys {', '.join(map(str, read))}" if read != [None] else ""
        raise InputError(
            f"mirror() should return an observation and an action, shaped as it got them{keys}."
        ) from None
