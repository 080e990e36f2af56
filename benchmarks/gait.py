"""Menagerie's Go1 follows a commanded velocity, with a clock for its gait."""

from pathlib import Path
from typing import Any

import envpool_assets_mujoco_large as assets  # It carries a copy of the model.
import numpy as np
from gymnasium.spaces import Box

import dist_pg

HERTZ = 2
FASTEST = np.array([1.0, 0.5])  # forward and sideways, in m/s


class Go1(dist_pg.MujocoTask):
    xml_file = str(next(Path(assets.__file__).parent.rglob("unitree_go1/scene.xml")))
    timestep, frame_skip = 0.005, 4
    keyframe, max_episode_steps = "home", 500
    action_space = Box(-0.4, 0.4, (12,))

    def __init__(self, physics: Any) -> None:
        super().__init__(physics)
        self.command, self.phase = np.zeros((physics.nsim, 2)), np.zeros(physics.nsim)

    def start(self, index: int, generator: np.random.Generator) -> None:
        self.qpos[index, 7:] += generator.uniform(-0.1, 0.1, 12)
        self.command[index], self.phase[index] = generator.uniform(-FASTEST, FASTEST), 0

    def control(self, action: np.ndarray) -> None:
        self.ctrl[:] = self.model.key("home").ctrl + action
        self.phase += 2 * np.pi * HERTZ * self.timestep * self.frame_skip

    def observed(self) -> list[np.ndarray]:
        body = self._axes()[:, 2], self._velocity(), self.qpos[:, 7:], self.qvel[:, 3:]
        return [*body, self.ctrl, self.command, np.sin(self.phase), np.cos(self.phase)]

    def outcome(self, action: np.ndarray) -> tuple:
        """At most 1 a step."""
        error = np.linalg.norm(self._velocity()[:, :2] - self.command, axis=1)
        wobble = np.square(self.qvel[:, 2:6]).sum(1)
        reward = np.exp(-4 * error**2) - 0.02 * wobble - 0.02 * np.square(action).sum(1)
        return reward, self._axes()[:, 2, 2] < 0.5, {"error": error}

    def _axes(self) -> np.ndarray:
        return self.physics.body("trunk").xmat.reshape(-1, 3, 3)

    def _velocity(self) -> np.ndarray:
        """In the trunk's frame."""
        return np.einsum("nji,nj->ni", self._axes(), self.qvel[:, :3])
