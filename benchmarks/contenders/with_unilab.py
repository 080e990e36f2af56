"""UniLab's APPO, whose collector runs beside its learner. It has no Gymnasium tasks of its own."""

from types import SimpleNamespace

import torch
from protocol import job, report
from simulator import Simulator
from unilab.rl.algos.appo.runner import APPORunner

recipe = job.recipe


class Envs:
    """It lives in the collector, so it reports every step that is sampled."""

    device = "cpu"

    def __init__(self, count: int, overrides: object = None) -> None:
        self.simulator, self.num_envs, self.steps = Simulator(count), count, 0
        self.action_space = self.simulator.action_space
        self.obs_groups_spec = {"obs": self.simulator.observation_space.shape[0]}

    def reset(self, indices: object) -> tuple:
        return self.observations(), {}

    def observations(self) -> dict:
        seen = torch.tensor(self.simulator.observation).float()
        return {"obs": seen, "critic": seen}

    def step(self, actions: torch.Tensor) -> SimpleNamespace:
        reward, terminated, truncated = map(torch.tensor, self.simulator.step(actions.numpy()))
        self.steps += self.num_envs
        if self.steps % recipe.fresh_steps == 0:
            report(self.steps)
        return SimpleNamespace(
            obs=self.observations(),
            reward=reward,
            terminated=terminated,
            truncated=truncated,
            final_observation=None,
            info={},
        )

    def close(self) -> None:
        pass


network = {
    "class_name": "rsl_rl.models.MLPModel",
    "hidden_dims": recipe.hidden,
    "activation": "tanh",
    "obs_normalization": True,
}
gaussian = {"class_name": "GaussianDistribution", "init_std": recipe.std}
settings = {
    "actor": network | {"distribution_cfg": gaussian},
    "critic": network,
    "algorithm": {
        "num_learning_epochs": recipe.passes,
        "num_mini_batches": recipe.fresh_steps // recipe.minibatch,
        "learning_rate": recipe.lr,
        "schedule": "adaptive",
        "entropy_coef": 0.0,
        "gamma": recipe.gamma,
        "lam": recipe.gae_lambda,
        "enable_compile": False,
    },
}
if __name__ == "__main__":
    APPORunner(
        job.env,
        {},
        settings,
        Envs,
        device="cpu",
        num_envs=recipe.envs,
        steps_per_env=recipe.fresh_steps // recipe.envs,
        replay_queue_size=1,
        seed=job.seed,
    ).learn(10**6, save_interval=0)
