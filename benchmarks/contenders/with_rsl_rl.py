"""RSL-RL's PPO."""

import torch
from protocol import job, report
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from simulator import Simulator
from tensordict import TensorDict

recipe = job.recipe
envs, fragment = recipe.envs, recipe.fresh_steps // recipe.envs
algorithm = {
    "num_learning_epochs": recipe.passes,
    "num_mini_batches": recipe.fresh_steps // recipe.minibatch,
    "learning_rate": recipe.lr,
    "entropy_coef": 0.0,
    "gamma": recipe.gamma,
    "lam": recipe.gae_lambda,
}


class Envs(VecEnv):
    def __init__(self) -> None:
        self.simulator = Simulator(envs)
        self.num_envs, self.num_actions = envs, self.simulator.action_space.shape[0]
        self.device, self.cfg = "cpu", {}

    def get_observations(self) -> TensorDict:
        return TensorDict({"state": torch.tensor(self.simulator.observation).float()}, [envs])

    def step(self, actions: torch.Tensor) -> tuple:
        reward, fell, timed_out = map(torch.tensor, self.simulator.step(actions.numpy()))
        return self.get_observations(), reward.float(), fell | timed_out, {"time_outs": timed_out}


network = {
    "class_name": "MLPModel",
    "hidden_dims": recipe.hidden,
    "activation": "tanh",
    "obs_normalization": True,
}
gaussian = {"class_name": "GaussianDistribution", "init_std": recipe.std}
settings = {
    "num_steps_per_env": fragment,
    "obs_groups": {"actor": ["state"], "critic": ["state"]},
    "actor": network | {"distribution_cfg": gaussian},
    "critic": network,
    "algorithm": {"class_name": "PPO", "schedule": "adaptive", "desired_kl": 0.01} | algorithm,
}
torch.manual_seed(job.seed)
runner = OnPolicyRunner(Envs(), settings)
runner.iteration_callbacks.append(lambda _, done, *losses: report((done + 1) * envs * fragment))
runner.learn(10**6)
