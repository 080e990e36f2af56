"""A task's `mass_range` and `friction_range`: factors on the model as the task has made it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.batched.parameters import Parameters
from dist_pg.errors import InputError

RANGES = "mass_range", "friction_range"
# For each field, how many of its first columns are sliding friction.
_SLIDING = {"geom_friction": 1, "flex_friction": 1, "pair_friction": 2}


def require_range(name: str, value: Any) -> None:
    try:
        low, high = (bound + 0.0 for bound in value)
        is_sound = 0 <= low <= high < np.inf and (low > 0 or name != "mass_range")
    except (TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise InputError(
            f"{name} is {value}, but it holds the lowest and the highest factor on the model's "
            "own values, such as (0.8, 1.2). A mass must stay above 0, and a friction at least 0."
        )


def is_wanted(task: MujocoTask) -> bool:
    for name in RANGES:
        require_range(name, getattr(task, name))
    return {*task.mass_range, *task.friction_range} != {1}


def draw(
    task: MujocoTask,
    parameters: Parameters,
    ids: np.ndarray,
    generators: Sequence[np.random.Generator],
) -> None:
    for index in ids.tolist():
        task.mass_factor[index] = generators[index].uniform(*task.mass_range, task.model.nbody)
        task.friction_factor[index] = generators[index].uniform(*task.friction_range)
    parameters.take_edits()
    mass, friction = task.mass_factor[ids], task.friction_factor[ids, None, None]
    parameters.scale("body_mass", ids, mass)
    parameters.scale("body_inertia", ids, mass[:, :, None])
    for name, columns in _SLIDING.items():
        if parameters.has(name):
            is_sliding = np.arange(parameters.field(name).shape[2]) < columns
            parameters.scale(name, ids, np.where(is_sliding, friction, 1))
