"""Three tasks in which an action costs now and pays much later. Each has a rule that does well."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Battery(gymnasium.Env):
    """Buy power at night and sell it in the evening, some 50 quarter hours later."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (1,))
    steps, rate, efficiency = 96, 1 / 16, 0.95

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self._time, self._charge = 0, 0.0
        return self._observed(), {}

    def step(self, action: np.ndarray) -> tuple:
        charge = np.clip(self._charge + self.rate * action.item(), 0, 1)
        stored, self._charge = charge - self._charge, charge
        cost = self._price * stored * self.efficiency ** -np.sign(stored)
        self._time += 1
        return self._observed(), -cost, False, False, {}

    def _observed(self) -> np.ndarray:
        hand = np.exp(2j * np.pi * self._time / self.steps)
        self._price = self.np_random.normal(60 - 25 * hand.imag, 3)
        return np.float32([self._charge, self._price, hand.imag, hand.real])

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        return np.float32([int(observation[1] < 42) - int(observation[1] > 78)])


class Orchard(gymnasium.Env):
    """A sapling costs 0.5 to 2.5, and each is sold for 2 after the last of 500 days."""

    observation_space, action_space = Box(0, np.inf, (3,)), Discrete(2)
    steps, worth = 500, 2.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self._day = self._trees = 0
        return self._observed(), {}

    def step(self, action: int) -> tuple:
        self._day, self._trees = self._day + 1, self._trees + action
        harvest = self.worth * self._trees * (self._day == self.steps)
        reward = harvest - self._price * action
        return self._observed(), reward, False, False, {}

    def _observed(self) -> np.ndarray:
        self._price = self.np_random.uniform(0.5, 2.5)
        return np.float32([self._day, self._trees, self._price])

    @classmethod
    def rule(cls, observation: np.ndarray) -> int:
        return int(observation[2] < cls.worth)


class Fishery(gymnasium.Env):
    """A stock regrows over hundreds of steps, fastest at half its size. No clock is shown."""

    observation_space, action_space = Box(0, 1, (1,)), Box(0, 1, (1,))
    steps, growth, largest_catch = 1000, 0.01, 0.02

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self._stock = self.np_random.uniform(0.2, 0.8)
        return np.float32([self._stock]), {}

    def step(self, action: np.ndarray) -> tuple:
        catch = self.largest_catch * action.item() * self._stock
        self._stock += self.growth * self._stock * (1 - self._stock) - catch
        return np.float32([self._stock]), 100 * catch, False, False, {}

    @staticmethod
    def rule(observation: np.ndarray) -> np.ndarray:
        return np.float32(observation > 0.4)


for task in (Battery, Orchard, Fishery):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=task.steps)
