"""The humanoid that runs, and the one that gets up."""

from types import SimpleNamespace

import mujoco
import numpy as np

from dist_pg.envs.batched.built_in_task import Outcome, clipped, inside, without_world
from dist_pg.envs.batched.engine import Batch
from dist_pg.envs.batched.locomotion import Locomotion


class Humanoid(Locomotion):
    module = "humanoid_v5"
    hidden_positions = 2
    reads_derived_fields = reads_contact_forces = True
    lists_contact_pairs = False

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._body_x = physics.bind("xipos")[:, :, 0]
        self._mass_share = physics.model.body_mass / mujoco.mj_getTotalmass(physics.model)
        optional = [
            (options.include_cinert_in_observation, without_world(physics.bind("cinert"))),
            (options.include_cvel_in_observation, without_world(physics.bind("cvel"))),
            (options.include_qfrc_actuator_in_observation, physics.bind("qfrc_actuator")[:, 6:]),
            (options.include_cfrc_ext_in_observation, without_world(self.contact_forces)),
        ]
        self._live_parts = [self.visible_qpos, self.qvel, *(part for on, part in optional if on)]

    def observed(self) -> list[np.ndarray]:
        return self._live_parts

    def position(self) -> np.ndarray:
        return self._body_x @ self._mass_share

    def healthy(self) -> np.ndarray:
        return inside(self.qpos[:, 2], self.options.healthy_z_range)

    def cost(self, action: np.ndarray) -> np.ndarray:
        return self._cost(action, self.options.contact_cost_weight, self.options.contact_cost_range)

    def _cost(self, action: np.ndarray, weight: float, bounds: tuple[float, float]) -> np.ndarray:
        impact = weight * np.square(self.contact_forces).sum((1, 2))
        return super().cost(action.astype(np.float64)) + clipped(impact, *bounds)


class HumanoidStandup(Humanoid):
    module = "humanoidstandup_v5"

    def outcome(self, action: np.ndarray) -> Outcome:
        cost = self._cost(action, self.options.impact_cost_weight, self.options.impact_cost_range)
        return Outcome(self.qpos[:, 2] / self.physics.model.opt.timestep - cost + 1)
