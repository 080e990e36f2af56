"""sb3-contrib's RecurrentPPO, with one LSTM for both networks, as dist_pg has one GRU."""

import torch
from protocol import job
from sb3_contrib import RecurrentPPO
from sb3_steps import Reporter
from stable_baselines3.common.env_util import make_vec_env

recipe = job.recipe
one_lstm = {"lstm_hidden_size": recipe.memory, "shared_lstm": True, "enable_critic_lstm": False}
torch.set_num_threads(1)
RecurrentPPO(
    "MlpLstmPolicy",
    make_vec_env(job.env, recipe.envs, seed=job.seed),
    n_steps=recipe.fresh_steps // recipe.envs,
    n_epochs=recipe.passes,
    batch_size=recipe.minibatch,
    policy_kwargs={"net_arch": recipe.hidden, **one_lstm},
    device="cpu",
).learn(10**8, Reporter())
