"""What Stable-Baselines3 and RLlib call the settings."""

# Their names, and the answer to one who types them.
OURS_BY_THEIRS = {
    ("learning_rate",): "lr",
    ("total_timesteps", "num_timesteps", "n_timesteps", "timesteps_total"): "steps",
    ("n_steps", "rollout_fragment_length"): "sampling.fresh_steps, over all environments",
    ("train_batch_size", "train_batch_size_per_learner"): "sampling.fresh_steps",
    ("batch_size", "minibatch_size", "sgd_minibatch_size"): "learner.minibatch",
    ("n_epochs", "num_epochs", "num_sgd_iter", "epochs"): "learner.passes",
    ("ent_coef", "entropy_coeff"): "learner.entropy_bonus",
    ("vf_coef", "vf_loss_coeff"): "learner.critic_lr, since the critic has its own optimizer",
    ("lambda_", "lambda"): "gae_lambda",
    ("clip_param",): "learner.clip_range",
    ("grad_clip",): "learner.max_grad_norm",
    ("kl_target",): "learner.target_kl",
    ("lr_schedule",): "learner.schedule",
    ("n_envs", "num_envs"): "sampling.envs",
    ("num_envs_per_env_runner", "num_envs_per_worker"): "sampling.envs_per_worker",
    ("num_env_runners", "num_rollout_workers", "num_workers"): "workers",
    ("num_learners",): "learners",
    ("num_gpus", "num_gpus_per_learner"): "device",
    ("num_cpus_per_env_runner",): "cluster.cpus_per_worker",
    ("num_gpus_per_env_runner",): "cluster.gpus_per_worker",
    ("net_arch", "policy_kwargs", "fcnet_hiddens", "model_config"): "policy.hidden",
    ("activation_fn", "fcnet_activation"): "policy.activation",
    ("log_std_init",): "policy.initial_std, which is no logarithm",
    ("features_extractor_class",): "policy.network",
    ("use_lstm", "lstm_hidden_size", "lstm_cell_size"): "policy.memory",
    ("n_stack",): "policy.history",
    ("env_config",): "env_kwargs",
    ("callback",): "callbacks",
    ("n_eval_episodes", "evaluation_duration"): "evaluation.episodes",
    ("eval_freq", "evaluation_interval"): "evaluation.every, in seconds",
    ("save_freq", "checkpoint_frequency"): "run.checkpoint_every, in seconds",
    ("policy_mapping_fn",): "agents.policies",
    ("policies_to_train",): "agents.frozen, which lists the others",
    ("tensorboard_log",): "callbacks, as in the recipe for TensorBoard",
}


def answer_to(name: str) -> str:
    """A sentence, or "" for a name that is not theirs."""
    ours = next((ours for theirs, ours in OURS_BY_THEIRS.items() if name in theirs), None)
    return f" Here that is {ours}." if ours else ""
