"""RLlib's PPO as the chasers of a random runner, in MPE's simple_tag.

Three agents share one policy, and steps are the agents'.
"""

import os

import ray
from mpe2 import simple_tag_v4
from pettingzoo.utils.wrappers import BaseParallelWrapper
from protocol import job, report, returns
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

RUNNERS, AGENTS = 2, 3
PREY = "agent_0"


class Chasers(BaseParallelWrapper):
    def __init__(self) -> None:
        super().__init__(simple_tag_v4.parallel_env())
        self.possible_agents = [agent for agent in self.env.possible_agents if agent != PREY]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        return self._without_prey(self.env.reset(seed=seed, options=options))

    def step(self, actions: dict) -> tuple:
        move = {PREY: self.env.action_space(PREY).sample()}
        return self._without_prey(self.env.step(actions | move))

    def _without_prey(self, answer: tuple) -> tuple:
        self.agents = [agent for agent in self.env.agents if agent != PREY]
        return tuple({x: part[x] for x in part if x != PREY} for part in answer)


ray.init("local", num_cpus=max(os.cpu_count(), RUNNERS + 1), include_dashboard=False)
register_env("mpe", lambda _: ParallelPettingZooEnv(Chasers()))
algorithm = (
    PPOConfig()
    .environment("mpe")
    .debugging(seed=job.seed)
    .env_runners(num_env_runners=RUNNERS, num_envs_per_env_runner=8)
    .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
    # In place of its defaults, which make 30 passes in minibatches of 128.
    .training(
        train_batch_size_per_learner=2000,
        minibatch_size=512,
        num_epochs=5,
        lr=1e-3,
        gamma=0.9,  # for episodes of 25 steps
        lambda_=0.95,
        clip_param=0.2,
        vf_clip_param=float("inf"),
    )
    .build_algo()
)
while True:
    sampled = algorithm.train()["env_runners"]
    returns.clear()
    returns.append(float(sampled["episode_return_mean"]) / AGENTS)
    report(AGENTS * int(sampled["num_env_steps_sampled_lifetime"]))
