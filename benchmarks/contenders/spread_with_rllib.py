"""RLlib's PPO on MPE's simple_spread, with one policy for all agents. Steps are the agents'."""

import os

import ray
from mpe2 import simple_spread_v4
from protocol import job, report, returns
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

RUNNERS, AGENTS = 2, 3

ray.init("local", num_cpus=max(os.cpu_count(), RUNNERS + 1), include_dashboard=False)
register_env("spread", lambda _: ParallelPettingZooEnv(simple_spread_v4.parallel_env()))
algorithm = (
    PPOConfig()
    .environment("spread")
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
        gamma=0.9,  # as dist_pg derives it for this task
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
