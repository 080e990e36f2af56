"""rl_games' PPO on EnvPool. The published settings are the configs in its package."""

import math
from importlib.resources import files

import yaml
from protocol import job, report, returns
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner


class Reporter(AlgoObserver):
    def after_init(self, algo):
        self.algo = algo

    def process_infos(self, infos, done_indices):
        returns.extend(self.algo.current_rewards[done_indices].flatten().tolist())

    def after_print_stats(self, frame, epoch_num, total_time):
        report(self.algo.frame)


name = job.env.removesuffix("-v5").lower()
document = yaml.safe_load((files("rl_games") / f"configs/mujoco/{name}_envpool.yaml").read_text())
params = document["params"]
network, config = params["network"], params["config"]
params["seed"] = job.seed
config["env_config"] = {"env_name": job.env, "env_type": "gymnasium", "seed": job.seed}
# Compiling takes half a minute on a CPU and gains little after it.
config |= {"device": "cpu", "torch_compile": False, "mixed_precision": False, "print_stats": False}
if recipe := job.recipe:
    network["separate"] = True
    network["mlp"] |= {
        "units": recipe.hidden,
        "activation": "tanh",
        "initializer": {"name": "default"},
    }
    network["space"]["continuous"]["sigma_init"]["val"] = math.log(recipe.std)
    config |= {
        "num_actors": recipe.envs,
        "horizon_length": recipe.fresh_steps // recipe.envs,
        "mini_epochs": recipe.passes,
        "minibatch_size": recipe.minibatch,
        "gamma": recipe.gamma,
        "tau": recipe.gae_lambda,
        "learning_rate": recipe.lr,
        "lr_schedule": "linear",
        "max_epochs": recipe.steps // recipe.fresh_steps,
    }

runner = Runner(Reporter())
runner.load(document)
runner.run({"train": True})
