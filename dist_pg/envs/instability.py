"""Physics that has diverged: how that shows, and how its episode ends so that it does not pay.

MuJoCo itself only warns, puts the simulation back at its reference pose, and goes on.
"""

from collections.abc import Sequence

import mujoco
import numpy as np

# Of MuJoCo's warnings, those after which the numbers mean nothing: contacts or constraints were
# left out for lack of memory, or a position, velocity, acceleration or control was huge or NaN.
_FATAL = slice(int(mujoco.mjtWarning.mjWARN_CONTACTFULL), int(mujoco.mjtWarning.mjWARN_BADCTRL) + 1)
_LIMIT = mujoco.mjMAXVAL
RECENT_STEPS = 100
_RUNAWAY_GROWTH = 100


def diverged(warnings: np.ndarray, qvel: np.ndarray) -> np.ndarray | None:
    """A mask of the simulations that have, or None if none has. `warnings` has MuJoCo's counts.

    MuJoCo would notice a velocity only in the step after the one that made it.
    """
    if not np.count_nonzero(warnings) and np.vdot(qvel, qvel) < _LIMIT**2:  # the quickest way
        return None
    mask = warnings[..., _FATAL].any(-1) | ~(np.abs(qvel) < _LIMIT).all(-1)
    return mask if mask.any() else None


def last_step(
    earlier: Sequence[float], offered: float, *, steps_left: int, lowest: float
) -> tuple[float, bool]:
    """The reward of the step that diverged, and whether it terminates or only truncates.

    `earlier` has the episode's recent rewards, `offered` is what the task would give, and `lowest`
    is the least that it has ever given. Where steps cost, ending early would be a gain: so the
    episode is charged for the steps that it skips, and the value of what follows still counts.
    """
    sound = _before_runaway(earlier)
    pace = np.mean(sound) if len(sound) else np.nan_to_num(offered, posinf=0, neginf=0)
    # Twice, since a later reward is discounted.
    taken_back = 2 * max(sum(earlier[len(sound) :]), 0)
    return float(min(pace, 0) * steps_left - taken_back), bool(min(lowest, pace) > 0)


def _before_runaway(rewards: Sequence[float]) -> Sequence[float]:
    """A reward for speed can grow for some steps before the speed is past MuJoCo's limit."""
    sizes, first = np.abs(rewards), len(rewards) - 1
    while first > 0 and sizes[first] > sizes[first - 1]:
        first -= 1
    has_run_away = len(rewards) > 1 and sizes[-1] > _RUNAWAY_GROWTH * sizes[first]
    return rewards[: first + 1] if has_run_away else rewards
