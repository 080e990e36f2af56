"""Other libraries' kinds of simulator, which are known well enough to be refused by name."""

from typing import Any

import gymnasium

from dist_pg.errors import InputError

_AS_A_VECTOR = "Return a Gymnasium VectorEnv around it."
_AS_A_VEC_ENV = "Return its library's wrapper for RSL-RL around it, or a Gymnasium VectorEnv."


def require_single(made: Any, *, needs_num_envs: bool) -> None:
    """`made` is what no kind has recognized, or has been taken for one Gymnasium environment."""
    base = getattr(made, "unwrapped", made)
    count = getattr(base, "num_envs", None)
    if isinstance(made, gymnasium.Env):
        if not (isinstance(count, int) and (count > 1 or needs_num_envs)):
            return
        kind, fix = "a gymnasium.Env that holds a batch, as Isaac Lab's do", _AS_A_VEC_ENV
    elif hasattr(made, "get_observations"):
        kind, fix = "a VecEnv in the manner of RSL-RL", "Give it num_actions."
    elif count is not None:
        kind, fix = "a VecEnv in the manner of Stable-Baselines3", _AS_A_VECTOR
    elif hasattr(made, "observation_spec"):
        kind, fix = "a dm_env environment", "Shimmy converts those."
    else:
        kind, fix = "of no kind that dist_pg knows", "Derive it from one of them."
    raise InputError(
        f"{type(base).__name__} is {kind}. dist_pg takes Gymnasium's Env and VectorEnv, "
        f"PettingZoo's ParallelEnv and AECEnv, and RSL-RL's VecEnv. {fix}"
    )
