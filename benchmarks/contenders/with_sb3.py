"""Stable-Baselines3's PPO. The published settings are RL Zoo's."""

import math

import torch
from protocol import job, report, returns
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

ZOO = {
    "HalfCheetah-v5": {
        "batch_size": 64,
        "gamma": 0.98,
        "gae_lambda": 0.92,
        "learning_rate": 2.0633e-5,
        "ent_coef": 0.000401762,
        "max_grad_norm": 0.8,
        "vf_coef": 0.58096,
        "policy_kwargs": {
            "log_std_init": -2,
            "ortho_init": False,
            "activation_fn": torch.nn.ReLU,
            "net_arch": [256, 256],
        },
    },
    "Walker2d-v5": {
        "batch_size": 32,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "learning_rate": 5.05041e-5,
        "ent_coef": 0.000585045,
        "max_grad_norm": 1,
        "vf_coef": 0.871923,
    },
}


class Reporter(BaseCallback):
    def _on_step(self) -> bool:
        returns.extend(info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
        return True

    def _on_rollout_end(self) -> None:
        report(self.num_timesteps)


if recipe := job.recipe:
    envs, steps = recipe.envs, recipe.steps
    settings = {
        "n_steps": recipe.fresh_steps // envs,
        "n_epochs": recipe.passes,
        "batch_size": recipe.minibatch,
        "gamma": recipe.gamma,
        "gae_lambda": recipe.gae_lambda,
        "learning_rate": lambda remaining: recipe.lr * remaining,
        "policy_kwargs": {"net_arch": recipe.hidden, "log_std_init": math.log(recipe.std)},
    }
else:
    envs, steps = 1, 10**7
    settings = {"n_steps": 512, "n_epochs": 20, "clip_range": 0.1} | ZOO[job.env]

torch.set_num_threads(1)  # faster than two, at these sizes
vector = VecNormalize(make_vec_env(job.env, envs, seed=job.seed), gamma=settings["gamma"])
PPO("MlpPolicy", vector, seed=job.seed, device="cpu", **settings).learn(steps, Reporter())
