"""Gymnasium's five v5 locomotion tasks as array operations on a `mujoco.batch.Batch`.

Each class holds a task's rules: what is observed, what is healthy, what is charged. The
options are the arguments of Gymnasium's own class, whose defaults are read from it.
"""

from abc import ABC, abstractmethod
from types import SimpleNamespace

import mujoco
import numpy as np
from mujoco.batch import Batch


class Locomotion(ABC):
    entry_point: str
    hidden_positions = 1  # the leading coordinates that say only where on the floor the body is
    gaussian_start_velocity = False
    reads_derived_fields = False  # contact forces and body positions, beyond qpos and qvel

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        self.physics, self.options = physics, options
        self.qpos, self.qvel = physics.bind("qpos"), physics.bind("qvel")
        hidden = self.hidden_positions * options.exclude_current_positions_from_observation
        self.visible_qpos = self.qpos[:, hidden:]
        self.contact_forces = np.zeros((physics.nsim, physics.model.nbody, 6))

    @abstractmethod
    def observed(self) -> list[np.ndarray]:
        """The observation's parts, each `[B, features]`."""

    def position(self) -> np.ndarray:
        """How far forward each body is."""
        return self.qpos[:, 0].copy()

    def healthy(self) -> np.ndarray | None:
        """None for a task that has no falling."""
        return None

    def cost(self, action: np.ndarray) -> np.ndarray:
        return self.options.ctrl_cost_weight * np.square(action).sum(1)


class HalfCheetah(Locomotion):
    entry_point = "gymnasium.envs.mujoco.half_cheetah_v5:HalfCheetahEnv"
    gaussian_start_velocity = True

    def observed(self) -> list[np.ndarray]:
        return [self.visible_qpos, self.qvel]


class Walker2d(Locomotion):
    entry_point = "gymnasium.envs.mujoco.walker2d_v5:Walker2dEnv"

    def observed(self) -> list[np.ndarray]:
        return [self.visible_qpos, np.minimum(np.maximum(self.qvel, -10), 10)]

    def healthy(self) -> np.ndarray:
        upright = _inside(self.qpos[:, 2], self.options.healthy_angle_range)
        return upright & _inside(self.qpos[:, 1], self.options.healthy_z_range)


class Hopper(Walker2d):
    entry_point = "gymnasium.envs.mujoco.hopper_v5:HopperEnv"

    def healthy(self) -> np.ndarray:
        state = np.concatenate([self.qpos[:, 2:], self.qvel], axis=1)
        return super().healthy() & _inside(state, self.options.healthy_state_range).all(1)


class Ant(Locomotion):
    entry_point = "gymnasium.envs.mujoco.ant_v5:AntEnv"
    hidden_positions = 2
    gaussian_start_velocity = True
    reads_derived_fields = True

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._torso_x = physics.bind("xpos")[:, physics.model.body(options.main_body).id, 0]

    def observed(self) -> list[np.ndarray]:
        parts = [self.visible_qpos, self.qvel]
        if self.options.include_cfrc_ext_in_observation:
            parts.append(_without_world(self._clipped_forces()))
        return parts

    def position(self) -> np.ndarray:
        return self._torso_x.copy()

    def healthy(self) -> np.ndarray:
        (low, high), height = self.options.healthy_z_range, self.qpos[:, 2]
        finite = np.isfinite(self.qpos).all(1) & np.isfinite(self.qvel).all(1)
        return finite & (low <= height) & (height <= high)

    def cost(self, action: np.ndarray) -> np.ndarray:
        impact = np.square(self._clipped_forces()).sum((1, 2))
        return super().cost(action) + self.options.contact_cost_weight * impact

    def _clipped_forces(self) -> np.ndarray:
        return self.contact_forces.clip(*self.options.contact_force_range)


class Humanoid(Locomotion):
    entry_point = "gymnasium.envs.mujoco.humanoid_v5:HumanoidEnv"
    hidden_positions = 2
    reads_derived_fields = True

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._body_x = physics.bind("xipos")[:, :, 0]
        self._mass_share = physics.model.body_mass / mujoco.mj_getTotalmass(physics.model)
        optional = [
            (options.include_cinert_in_observation, _without_world(physics.bind("cinert"))),
            (options.include_cvel_in_observation, _without_world(physics.bind("cvel"))),
            (options.include_qfrc_actuator_in_observation, physics.bind("qfrc_actuator")[:, 6:]),
            (options.include_cfrc_ext_in_observation, _without_world(self.contact_forces)),
        ]
        self._live_parts = [self.visible_qpos, self.qvel, *(part for on, part in optional if on)]

    def observed(self) -> list[np.ndarray]:
        return self._live_parts

    def position(self) -> np.ndarray:
        return self._body_x @ self._mass_share

    def healthy(self) -> np.ndarray:
        return _inside(self.qpos[:, 2], self.options.healthy_z_range)

    def cost(self, action: np.ndarray) -> np.ndarray:
        impact = self.options.contact_cost_weight * np.square(self.contact_forces).sum((1, 2))
        effort = super().cost(action.astype(np.float64))
        return effort + impact.clip(*self.options.contact_cost_range)


def _without_world(by_body: np.ndarray) -> np.ndarray:
    """A flat view, which follows the array."""
    return by_body.reshape(len(by_body), -1, copy=False)[:, by_body.shape[2] :]


def _inside(value: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < value) & (value < bounds[1])


BY_ENTRY_POINT: dict[object, type[Locomotion]] = {
    rules.entry_point: rules for rules in (HalfCheetah, Hopper, Walker2d, Ant, Humanoid)
}
