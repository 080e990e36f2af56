"""What steps many simulations: MuJoCo's own `Batch`, or a loop where MuJoCo is too old for it."""

from typing import TYPE_CHECKING

import mujoco

from dist_pg.version import series

__all__ = ["IS_NATIVE", "Batch"]

# The code is held to the `mujoco.batch` of this release, and to no earlier one.
IS_NATIVE = series(mujoco.__version__) >= (4, 2)

if IS_NATIVE or TYPE_CHECKING:
    from mujoco.batch import Batch
else:
    from dist_pg.envs.batched.looped import LoopedBatch as Batch
