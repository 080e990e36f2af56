"""RLlib's PPO or APPO. The published settings are its tuned examples for HalfCheetah."""

import os
import sys

import ray
from protocol import job, report, returns
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

RUNNERS = 2
PUBLISHED = {
    "ppo": {
        "train_batch_size_per_learner": 65536,
        "minibatch_size": 4096,
        "num_epochs": 32,
        "lr": 3e-4,
        "lambda_": 0.95,
        "kl_coeff": 1.0,
        "clip_param": 0.2,
    },
    "appo": {
        "train_batch_size_per_learner": 4096,
        "circular_buffer_num_batches": 16,
        "circular_buffer_iterations_per_batch": 20,
        "lr": 5e-4,
        "gamma": 0.995,
        "lambda_": 0.995,
        "use_kl_loss": True,
        "kl_target": 0.04,
        "grad_clip_by": "value",
    },
}

method, envs, fragment = sys.argv[2], 32, 512
model, settings = DefaultModelConfig(), PUBLISHED[method]
if recipe := job.recipe:
    envs, fragment = recipe.envs // RUNNERS, recipe.fresh_steps // recipe.envs
    model = DefaultModelConfig(
        fcnet_hiddens=recipe.hidden,
        fcnet_activation="tanh",
        vf_share_layers=False,
        free_log_std=True,
    )
    settings = {"gamma": recipe.gamma, "lambda_": recipe.gae_lambda, "lr": recipe.lr / 2} | {
        "ppo": {
            "train_batch_size_per_learner": recipe.fresh_steps,
            "minibatch_size": recipe.minibatch,
            "num_epochs": recipe.passes,
            "clip_param": 0.2,
            "vf_clip_param": float("inf"),
            "use_kl_loss": False,
        },
        # APPO takes one step for each batch that it draws from its buffer.
        "appo": {
            "train_batch_size_per_learner": fragment * envs,
            "circular_buffer_iterations_per_batch": recipe.passes,
            # At the default of 0 its driver spins, and takes one of two cores.
            "timeout_s_sampler_manager": 0.05,
        },
    }[method]

ray.init("local", num_cpus=max(os.cpu_count(), RUNNERS + 1), include_dashboard=False)
algorithm = (
    {"ppo": PPOConfig, "appo": APPOConfig}[method]()
    .environment(job.env)
    .debugging(seed=job.seed)
    .env_runners(
        num_env_runners=RUNNERS,
        num_envs_per_env_runner=envs,
        rollout_fragment_length=fragment,
        env_to_module_connector=lambda env, spaces, device: MeanStdFilter(),
    )
    .rl_module(model_config=model)
    .training(vf_loss_coeff=0.5, entropy_coeff=0.0, grad_clip=0.5, **settings)
    .reporting(
        min_time_s_per_iteration=2, metrics_num_episodes_for_smoothing=returns.maxlen // RUNNERS
    )
    .build_algo()
)
while True:
    sampled = algorithm.train().get("env_runners", {})
    if (latest := sampled.get("episode_return_mean", float("nan"))) == latest:
        returns.clear()
        returns.append(float(latest))
    report(int(sampled.get("num_env_steps_sampled_lifetime", 0)))
