"""A model that lists the geoms that can touch, so that MuJoCo need not search for them.

The search runs before each of a step's up to 20 evaluations of the dynamics, and on these small
models it costs a seventh of the step. The list follows MuJoCo's documented rules for selecting
and mixing contacts, so the same contacts come out in the same order.
"""

import itertools
import warnings

import mujoco
import numpy as np

_PRIMITIVES = {
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("PLANE", "SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
}
_MOST_GEOMS = 32  # With more, trying every pair is slower than the search.


def with_listed_pairs(path: str, model: mujoco.MjModel) -> mujoco.MjModel:
    """`model` itself, unless it is still the one at `path` and has only the plainest contacts."""
    spec = mujoco.MjSpec.from_file(path)
    if not (_has_plain_contacts(model) and _is_same(_compiled(spec), model)):
        return model
    names = {geom.id: geom.name or f"dist_pg geom {geom.id}" for geom in spec.geoms}
    for geom, name in zip(spec.geoms, names.values(), strict=True):
        geom.name, geom.contype, geom.conaffinity = name, 0, 0
    for first, second in itertools.combinations(range(model.ngeom), 2):
        if _can_touch(model, first, second):
            both = [first, second]
            sliding, torsional, rolling = model.geom_friction[both].max(0)
            spec.add_pair(
                geomname1=names[first],
                geomname2=names[second],
                condim=model.geom_condim[both].max(),
                friction=[sliding, sliding, torsional, rolling, rolling],
                margin=model.geom_margin[both].sum(),
                gap=model.geom_gap[both].sum(),
                solref=model.geom_solref[both].mean(0),
                solimp=model.geom_solimp[both].mean(0),
            )
    listed = _compiled(spec)
    # The model's defaults for pairs do not apply to the contacts that MuJoCo finds.
    return model if listed.pair_solreffriction.any() or listed.pair_adhesion.any() else listed


def _has_plain_contacts(model: mujoco.MjModel) -> bool:
    """Whether every contact follows the default rules, which are all that the list knows."""
    return bool(
        model.ngeom <= _MOST_GEOMS
        and not (model.npair or model.nexclude or model.nflex or model.nmocap)
        and not (model.opt.disableflags or model.opt.enableflags)
        and model.opt.fricmix == mujoco.mjtFricMix.mjFRICMIX_MAX
        and model.opt.solmix == mujoco.mjtSolMix.mjSOLMIX_AVERAGE
        and not (model.geom_adhesion.any() or model.geom_surfacevel.any())
        and set(model.geom_type) <= _PRIMITIVES
        and len(set(model.geom_priority)) == 1
        and (model.geom_solref > 0).all()
    )


def _is_same(from_file: mujoco.MjModel, model: mujoco.MjModel) -> bool:
    """Apart from the size of its pictures, which Gymnasium sets."""
    ours, theirs = from_file.vis.global_, model.vis.global_
    ours.offwidth, ours.offheight = theirs.offwidth, theirs.offheight
    return _as_bytes(from_file) == _as_bytes(model)


def _as_bytes(model: mujoco.MjModel) -> bytes:
    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def _compiled(spec: mujoco.MjSpec) -> mujoco.MjModel:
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
