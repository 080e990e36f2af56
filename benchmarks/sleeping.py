"""Environments that wait instead of computing, so that two cores can host many workers."""

import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box


class Sleeping(gymnasium.Env):
    """By default it has HalfCheetah's sizes."""

    action_space = Box(-1, 1, (6,))

    def __init__(self, seconds: float = 0.01, features: int = 17):
        self.seconds, self.observation_space = seconds, Box(-1, 1, (features,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return self._observe(), -float(np.square(action).sum()), False, False, {}

    def _observe(self) -> np.ndarray:
        return self.np_random.random(self.observation_space.shape, np.float32)


class Slowed(gymnasium.Wrapper):
    """A real task, as slow as a detailed simulator."""

    def step(self, action):
        time.sleep(0.01)
        return self.env.step(action)


gymnasium.register("Sleeping-v0", entry_point="sleeping:Sleeping", max_episode_steps=200)
