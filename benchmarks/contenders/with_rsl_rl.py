"""RSL-RL's PPO. Its published settings are those usual for legs, with a privileged critic."""

import torch
from protocol import job, report
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from simulator import Simulator
from tensordict import TensorDict

if recipe := job.recipe:
    envs, fragment = recipe.envs, recipe.fresh_steps // recipe.envs
    critic_reads, hidden, activation, std = "state", recipe.hidden, "tanh", recipe.std
    algorithm = {
        "num_learning_epochs": recipe.passes,
        "num_mini_batches": recipe.fresh_steps // recipe.minibatch,
        "learning_rate": recipe.lr,
        "entropy_coef": 0.0,
        "gamma": recipe.gamma,
        "lam": recipe.gae_lambda,
    }
else:
    envs, fragment = 256, 24  # Thousands of environments, as on a GPU, would leave too few updates.
    critic_reads, hidden, activation, std = "privileged_state", [512, 256, 128], "elu", 1.0
    algorithm = {
        "num_learning_epochs": 5,
        "num_mini_batches": 4,
        "learning_rate": 1e-3,
        "entropy_coef": 0.005,
        "gamma": 0.99,
        "lam": 0.95,
    }


class Envs(VecEnv):
    def __init__(self) -> None:
        self.simulator = Simulator(envs)
        self.num_envs, self.num_actions = envs, self.simulator.action_space.shape[0]
        self.device, self.cfg = "cpu", {}

    def get_observations(self) -> TensorDict:
        seen = self.simulator.observation
        groups = seen if isinstance(seen, dict) else {"state": seen}
        return TensorDict({key: torch.tensor(part).float() for key, part in groups.items()}, [envs])

    def step(self, actions: torch.Tensor) -> tuple:
        reward, fell, timed_out = map(torch.tensor, self.simulator.step(actions.numpy()))
        return self.get_observations(), reward.float(), fell | timed_out, {"time_outs": timed_out}


network = {
    "class_name": "MLPModel",
    "hidden_dims": hidden,
    "activation": activation,
    "obs_normalization": True,
}
gaussian = {"class_name": "GaussianDistribution", "init_std": std}
settings = {
    "num_steps_per_env": fragment,
    "obs_groups": {"actor": ["state"], "critic": [critic_reads]},
    "actor": network | {"distribution_cfg": gaussian},
    "critic": network,
    "algorithm": {"class_name": "PPO", "schedule": "adaptive", "desired_kl": 0.01} | algorithm,
}
torch.manual_seed(job.seed)
runner = OnPolicyRunner(Envs(), settings)
runner.iteration_callbacks.append(lambda _, done, *losses: report((done + 1) * envs * fragment))
runner.learn(10**6)
