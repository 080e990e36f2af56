"""A model that lists the geoms that can touch, so that MuJoCo need not search for them.

The search runs before each of a step's up to 20 evaluations of the dynamics, and on these small
models it costs a seventh of the step. The list follows MuJoCo's documented rules for selecting
and mixing contacts, so the same contacts come out in the same order.
"""

import itertools
import warnings

import mujoco
import numpy as np


def with_listed_pairs(path: str, model: mujoco.MjModel) -> mujoco.MjModel:
    """`model` is the one at `path`. Its geoms must have equal priorities, as Gymnasium's do."""
    spec = mujoco.MjSpec.from_file(path)
    for index, geom in enumerate(spec.geoms):
        geom.name, geom.contype, geom.conaffinity = f"geom{index}", 0, 0
    for first, second in itertools.combinations(range(model.ngeom), 2):
        if _can_touch(model, first, second):
            both = [first, second]
            sliding, torsional, rolling = model.geom_friction[both].max(0)
            spec.add_pair(
                geomname1=f"geom{first}",
                geomname2=f"geom{second}",
                condim=model.geom_condim[both].max(),
                friction=[sliding, sliding, torsional, rolling, rolling],
                margin=model.geom_margin[both].sum(),
                gap=model.geom_gap[both].sum(),
                solref=model.geom_solref[both].mean(0),
                solimp=model.geom_solimp[both].mean(0),
            )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*settotalmass")  # about Gymnasium's own HalfCheetah
        return spec.compile()


def _can_touch(model: mujoco.MjModel, first: int, second: int) -> bool:
    compatible = np.any(
        model.geom_contype[[first, second]] & model.geom_conaffinity[[second, first]]
    )
    # Bodies with no joint between them count as one, and body 0 is the world.
    older, younger = sorted(model.body_weldid[model.geom_bodyid[[first, second]]])
    jointed = older != 0 and older == model.body_weldid[model.body_parentid[younger]]
    return bool(compatible and older != younger and not jointed)
