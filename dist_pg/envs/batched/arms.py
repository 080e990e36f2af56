"""The arms: one reaches for a target, and one pushes an object to it."""

from types import SimpleNamespace

import numpy as np

from dist_pg.envs.batched.built_in_task import BuiltInTask, Outcome
from dist_pg.envs.batched.engine import Batch


class Arm(BuiltInTask):
    reads_derived_fields = True

    def effort(self, action: np.ndarray) -> np.ndarray:
        return self.options.reward_control_weight * np.square(action).sum(1)

    def start_velocity(self, index: int, generator: np.random.Generator, *, joints: int) -> None:
        """Noise is drawn for the props too, which then stand still."""
        self.qvel[index, :joints] = generator.uniform(-0.005, 0.005, self.qvel.shape[1])[:joints]


class Reacher(Arm):
    module = "reacher_v5"

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._tip, self._target = map(self.body_position, ("fingertip", "target"))

    def observed(self) -> list[np.ndarray]:
        angles, gap = self.qpos[:, :2], self._tip - self._target
        return [np.cos(angles), np.sin(angles), self.qpos[:, 2:], self.qvel[:, :2], gap[:, :2]]

    def outcome(self, action: np.ndarray) -> Outcome:
        miss = self.options.reward_dist_weight * _distance(self._tip, self._target)
        return Outcome(-miss - self.effort(action))

    def start(self, index: int, generator: np.random.Generator) -> None:
        self.qpos[index] += generator.uniform(-0.1, 0.1, self.qpos.shape[1])
        while np.linalg.norm(target := generator.uniform(-0.2, 0.2, 2)) >= 0.2:
            pass
        self.qpos[index, -2:] = target
        self.start_velocity(index, generator, joints=2)


class Pusher(Arm):
    module = "pusher_v5"

    def __init__(self, physics: Batch, options: SimpleNamespace) -> None:
        super().__init__(physics, options)
        self._places = [self.body_position(body) for body in ("tips_arm", "object", "goal")]

    def observed(self) -> list[np.ndarray]:
        return [self.qpos[:, :7], self.qvel[:, :7], *self._places]

    def outcome(self, action: np.ndarray) -> Outcome:
        tips, pushed, goal = self._places
        miss = self.options.reward_dist_weight * _distance(pushed, goal)
        reach = self.options.reward_near_weight * _distance(pushed, tips)
        return Outcome(-miss - self.effort(action) - reach)

    def start(self, index: int, generator: np.random.Generator) -> None:
        while np.linalg.norm(place := generator.uniform([-0.3, -0.2], [0, 0.2])) <= 0.17:
            pass
        self.qpos[index, -4:] = *place, 0, 0
        self.start_velocity(index, generator, joints=7)


def _distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.linalg.norm(first - second, axis=1)
