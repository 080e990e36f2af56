"""Whether a batched task is the very same as Gymnasium's own. Only then is it used."""

from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs.batched import BY_ENTRY_POINT
from dist_pg.envs.batched.built_in_envs import BuiltInEnvs
from dist_pg.envs.batched.engine import IS_NATIVE
from dist_pg.envs.mujoco_envs import EndWhenUnstable
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Task
from dist_pg.envs.wrapping import layers

# These change no observation, action or reward. The batched tasks end episodes as these do.
_PASSIVE_WRAPPERS = (
    EndWhenUnstable,
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
    gymnasium.wrappers.RecordEpisodeStatistics,
    gymnasium.wrappers.TimeLimit,
)
# The arguments of Gymnasium's tasks that the batched ones take. They read these at every step,
LIVE_OPTIONS = {
    "contact_cost_range",
    "contact_cost_weight",
    "contact_force_range",
    "ctrl_cost_weight",
    "forward_reward_weight",
    "healthy_angle_range",
    "healthy_reward",
    "healthy_state_range",
    "healthy_z_range",
    "impact_cost_range",
    "impact_cost_weight",
    "reset_noise_scale",
    "reward_control_weight",
    "reward_dist_weight",
    "reward_near_weight",
    "terminate_when_unhealthy",
}
# and the rest once.
_MATCHED_OPTIONS = LIVE_OPTIONS | {
    "exclude_current_positions_from_observation",
    "frame_skip",
    "include_cfrc_ext_in_observation",
    "include_cinert_in_observation",
    "include_cvel_in_observation",
    "include_qfrc_actuator_in_observation",
    "main_body",
    "max_episode_steps",
    "xml_file",
    # These only say how to draw it.
    "camera_id",
    "camera_name",
    "default_camera_config",
    "height",
    "width",
}
_TRIAL_STEPS = 40


def difference(task: Task) -> str | None:
    """Why the batched task cannot stand for this one, if it cannot."""
    if task.spec.entry_point not in BY_ENTRY_POINT:
        return "this task has no batched version"
    if not IS_NATIVE:
        return "batches need MuJoCo 4.2"
    if wrapper := _active_wrapper(task):
        return f"the wrapper {wrapper} may change the task"
    if unmatched := sorted((task.spec.kwargs.keys() | task.kwargs.keys()) - _MATCHED_OPTIONS):
        return f"the batched task does not take {', '.join(unmatched)}"
    if not _agrees_in_trial(task):
        return "the batched task differs from this Gymnasium's in a trial"
    return None


def _active_wrapper(task: Task) -> str | None:
    """No trial could show that a wrapper with a `step` or a `reset` of its own never acts."""
    with task.make() as env:
        for layer in map(type, list(layers(env))[:-1]):
            passes_on = all(
                getattr(layer, name) is getattr(gymnasium.Wrapper, name)
                for name in ("step", "reset")
            )
            if not (passes_on or layer in _PASSIVE_WRAPPERS):
                return layer.__name__
    return None


def _agrees_in_trial(task: Task) -> bool:
    """Guards against models, and releases of Gymnasium or MuJoCo, that no test has seen."""
    generator = np.random.default_rng(0)
    plain = GymnasiumEnvs(task, Share([0]))
    try:
        fast = BuiltInEnvs(task, Share([0]))
        pairs = [(fast.reset(), plain.reset())]
        for _ in range(_TRIAL_STEPS):
            action: Any = task.spaces.actions.decode(
                generator.uniform(-1, 1, (1, task.spaces.actions.size))
            )
            pairs += zip(fast.step(action)[:4], plain.step(action)[:4], strict=True)
        return all(np.allclose(ours, theirs, rtol=1e-6, atol=1e-6) for ours, theirs in pairs)
    except (AttributeError, LookupError, TypeError, ValueError):  # a name or a shape has changed
        return False
    finally:
        plain.close()
