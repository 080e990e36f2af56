"""Sample Factory's PPO, in one process as in its example for EnvPool, which has the settings."""

import gymnasium
import numpy as np
from protocol import job, report
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner
from sf_examples.envpool.mujoco.envpool_mujoco_params import mujoco_envpool_override_defaults
from simulator import Simulator

TASKS = {"HalfCheetah": "halfcheetah", "Walker2d": "walker", "Ant": "ant", "Humanoid": "humanoid"}
recipe = job.recipe
# It was written for Gymnasium 0.29, whose wrappers passed attributes through.
gymnasium.Wrapper.__getattr__ = lambda self, name: getattr(self.env, name)


class Envs(gymnasium.Env):
    is_multiagent = True
    num_agents = recipe.envs if recipe else 64

    def __init__(self, *_: object, **__: object) -> None:
        self.simulator = Simulator(self.num_agents)
        shape = self.simulator.observation_space.shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape)
        self.action_space = self.simulator.action_space

    def reset(self, **_: object) -> tuple:
        return self.simulator.observation, {}

    def step(self, actions: np.ndarray) -> tuple:
        outcome = self.simulator.step(actions)
        return self.simulator.observation, *outcome, {}


class Reporter(AlgoObserver):
    def on_training_step(self, runner: object, iteration: int) -> None:
        report(runner.env_steps.get(0, 0))


name = f"mujoco_{TASKS[job.env.removesuffix('-v5')]}"
flags = [f"--env={name}", f"--seed={job.seed}", "--device=cpu"]
parser, _ = parse_sf_args(flags)
mujoco_envpool_override_defaults(name, parser)
if recipe:
    parser.set_defaults(
        actor_critic_share_weights=False,
        encoder_mlp_layers=recipe.hidden,
        nonlinearity="tanh",
        initial_stddev=recipe.std,
        rollout=recipe.fresh_steps // recipe.envs,
        batch_size=recipe.minibatch,
        num_batches_per_epoch=recipe.fresh_steps // recipe.minibatch,
        num_epochs=recipe.passes,
        learning_rate=recipe.lr,
        gamma=recipe.gamma,
        gae_lambda=recipe.gae_lambda,
    )
if __name__ == "__main__":
    register_env(name, Envs)
    _, runner = make_runner(parse_full_cfg(parser, flags))
    runner.register_observer(Reporter())
    runner.init()
    runner.run()
