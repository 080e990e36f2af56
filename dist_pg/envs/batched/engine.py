"""What steps many simulations: MuJoCo's own `Batch`, or a loop where MuJoCo is too old for it."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = ["IS_NATIVE", "Batch"]

IS_NATIVE = find_spec("mujoco.batch") is not None

if IS_NATIVE or TYPE_CHECKING:
    from mujoco.batch import Batch
else:
    from dist_pg.envs.batched.looped import LoopedBatch as Batch
