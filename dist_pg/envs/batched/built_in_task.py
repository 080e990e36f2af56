"""What the batched versions of Gymnasium's own tasks share."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from dist_pg.envs.batched.engine import Batch
from dist_pg.envs.batched.mujoco_task import MujocoTask


class Outcome(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray | None = None
    metrics: dict[str, np.ndarray] | None = None
    truncated: np.ndarray | None = None


class BuiltInTask(MujocoTask):
    """A subclass is named after Gymnasium's class, and `options` are that class's arguments."""

    module: str
    gaussian_start_velocity = False
    reads_derived_fields = False  # such as body positions, which a reset must then compute
    reads_contact_forces = False
    lists_contact_pairs = True  # pays where few geoms can touch

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics)
        self.options = options
        self.contact_forces = np.zeros((physics.nsim, physics.model.nbody, 6))

    def start(self, index: int, generator: np.random.Generator) -> None:
        """Add noise to one simulation's default state, drawing in Gymnasium's order."""
        scale, qpos, qvel = self.options.reset_noise_scale, self.qpos[index], self.qvel[index]
        qpos += generator.uniform(-scale, scale, qpos.size)
        if self.gaussian_start_velocity:
            qvel += scale * generator.standard_normal(qvel.size)
        else:
            qvel += generator.uniform(-scale, scale, qvel.size)

    def body_position(self, body: str | int) -> np.ndarray:
        """A `[B, 3]` view, which follows the physics."""
        return self.physics.bind("xpos")[:, self.physics.model.body(body).id]


def without_world(by_body: np.ndarray) -> np.ndarray:
    """A flat view, which follows the array."""
    return by_body.reshape(len(by_body), -1, copy=False)[:, by_body.shape[2] :]


def inside(value: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < value) & (value < bounds[1])


def clipped(value: np.ndarray, low: float, high: float) -> np.ndarray:
    """`np.clip`, at a third of its cost on small arrays."""
    return np.minimum(np.maximum(value, low), high)
