"""Stable-Baselines3's PPO on an EnvPool game, with the CNN and the work that dist_pg has there."""

import numpy as np
import torch
from protocol import job
from sb3_steps import Reporter
from simulator import Simulator
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from torch import nn


class Envs(DummyVecEnv):
    def __init__(self, count: int) -> None:
        self.simulator = Simulator(count)
        VecEnv.__init__(self, count, self.simulator.observation_space, self.simulator.action_space)

    def reset(self) -> np.ndarray:
        return self.simulator.observation

    def step_wait(self) -> tuple:
        reward, terminated, truncated = self.simulator.step(self.actions)
        return self.simulator.observation, reward, terminated | truncated, [{} for _ in reward]

    def get_attr(self, name: str, indices: object = None) -> list:
        return [None] * self.num_envs


class SameCnn(BaseFeaturesExtractor):
    def __init__(self, space: object) -> None:
        super().__init__(space, 128)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 8, 4, 2), nn.ReLU()),
            *(nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(32, 32, 4, 2, 1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU()),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


recipe = job.recipe
PPO(
    "CnnPolicy",
    Envs(recipe.envs),
    n_steps=recipe.fresh_steps // recipe.envs,
    n_epochs=recipe.passes,
    batch_size=recipe.minibatch,
    policy_kwargs={"features_extractor_class": SameCnn, "net_arch": recipe.hidden},
    device="cpu",
).learn(10**8, Reporter())
