"""The poles on a cart."""

from types import SimpleNamespace

import numpy as np

from dist_pg.envs.batched.built_in_task import BuiltInTask, Outcome, clipped
from dist_pg.envs.batched.engine import Batch


class InvertedPendulum(BuiltInTask):
    module = "inverted_pendulum_v5"

    def observed(self) -> list[np.ndarray]:
        return [self.qpos, self.qvel]

    def outcome(self, action: np.ndarray) -> Outcome:
        upright = np.abs(self.qpos[:, 1]) <= 0.2
        return Outcome(upright.astype(np.float64), ~upright)


class InvertedDoublePendulum(BuiltInTask):
    module = "inverted_double_pendulum_v5"
    gaussian_start_velocity = reads_derived_fields = True

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._tip = physics.bind("site_xpos")[:, 0]
        self._force_on_cart = physics.bind("qfrc_constraint")[:, :1]

    def observed(self) -> list[np.ndarray]:
        cart, angles = self.qpos[:, :1], self.qpos[:, 1:]
        limited = (clipped(part, -10, 10) for part in (self.qvel, self._force_on_cart))
        return [cart, np.sin(angles), np.cos(angles), *limited]

    def outcome(self, action: np.ndarray) -> Outcome:
        sideways, _, height = self._tip.T
        cost = 0.01 * sideways**2 + (height - 2) ** 2 + self.qvel[:, 1:] ** 2 @ [1e-3, 5e-3]
        return Outcome(self.options.healthy_reward * (height > 1) - cost, height <= 1)
