"""The tasks that pay for forward speed, but for the humanoid."""

from types import SimpleNamespace

import numpy as np

from dist_pg.envs.batched.built_in_task import BuiltInTask, Outcome, clipped, inside, without_world
from dist_pg.envs.batched.engine import Batch


class Locomotion(BuiltInTask):
    hidden_positions = 1  # the leading coordinates that say only where on the floor the body is

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        hidden = self.hidden_positions if options.exclude_current_positions_from_observation else 0
        self.visible_qpos = self.qpos[:, hidden:]
        self._seconds_per_step = physics.model.opt.timestep * options.frame_skip

    def observed(self) -> list[np.ndarray]:
        return [self.visible_qpos, self.qvel]

    def control(self, action: np.ndarray) -> None:
        self._start_position = self.position()
        self.ctrl[:] = action

    def outcome(self, action: np.ndarray) -> Outcome:
        options = self.options
        speed = (self.position() - self._start_position) / self._seconds_per_step
        reward = options.forward_reward_weight * speed - self.cost(action)
        metrics = {"x_velocity": speed}
        if (healthy := self.healthy()) is None:
            return Outcome(reward, None, metrics)
        reward += options.healthy_reward * healthy
        return Outcome(reward, ~healthy if options.terminate_when_unhealthy else None, metrics)

    def position(self) -> np.ndarray:
        """How far forward each body is."""
        return self.qpos[:, 0].copy()

    def healthy(self) -> np.ndarray | None:
        """None for a task that has no falling."""
        return None

    def cost(self, action: np.ndarray) -> np.ndarray:
        return self.options.ctrl_cost_weight * np.square(action).sum(1)


class HalfCheetah(Locomotion):
    module = "half_cheetah_v5"
    gaussian_start_velocity = True


class Swimmer(Locomotion):
    module = "swimmer_v5"
    hidden_positions = 2


class Walker2d(Locomotion):
    module = "walker2d_v5"

    def observed(self) -> list[np.ndarray]:
        return [self.visible_qpos, clipped(self.qvel, -10, 10)]

    def healthy(self) -> np.ndarray:
        upright = inside(self.qpos[:, 2], self.options.healthy_angle_range)
        return upright & inside(self.qpos[:, 1], self.options.healthy_z_range)


class Hopper(Walker2d):
    module = "hopper_v5"

    def healthy(self) -> np.ndarray:
        state = np.concatenate([self.qpos[:, 2:], self.qvel], axis=1)
        return super().healthy() & inside(state, self.options.healthy_state_range).all(1)


class Ant(Locomotion):
    module = "ant_v5"
    hidden_positions = 2
    gaussian_start_velocity = reads_derived_fields = reads_contact_forces = True

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._torso_x = self.body_position(options.main_body)[:, 0]

    def observed(self) -> list[np.ndarray]:
        parts = super().observed()
        if self.options.include_cfrc_ext_in_observation:
            parts.append(without_world(self._clipped_forces()))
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
        return clipped(self.contact_forces, *self.options.contact_force_range)
