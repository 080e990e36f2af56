"""Settings that are each valid, and do not go together."""

from dist_pg.config.running_groups import MAX_ENVS_PER_WORKER, MAX_WORKERS
from dist_pg.config.settings import MINIBATCH_RULES, Config
from dist_pg.errors import InputError
from dist_pg.estimators.table import ESTIMATORS, MONTE_CARLO, UNWEIGHTED, WHOLE_EPISODES


def require_consistent(config: Config) -> None:
    if conflict := _conflict(config):
        raise InputError(f"These settings do not go together: {conflict}.")


def _conflict(config: Config) -> str | None:
    estimator, baseline = config.estimator, config.learner.baseline
    if isinstance(config.max_lag, int) and config.max_lag < config.lag:
        return f"max_lag {config.max_lag} would drop every batch at lag {config.lag}"
    if estimator == "causal" and config.prefix_decay == 0:
        return "causal needs prefix_decay above 0; at 0 it is estimator per-step"
    if estimator in WHOLE_EPISODES and not config.sampling.whole_episodes:
        return f"{estimator} needs sampling.whole_episodes: true"
    if baseline != "value" and estimator not in MONTE_CARLO:
        return (
            f"{estimator}'s advantage already subtracts the learned value; "
            f"learner.baseline {baseline} goes with {', '.join(MONTE_CARLO)}"
        )
    if baseline == "optimal" and config.update != "adam":
        return (
            "learner.baseline optimal differs for each parameter, so it gives "
            f"no coefficient per step for {config.update} to use; set update: adam"
        )
    if config.update == "ppo" and estimator in ESTIMATORS and estimator not in UNWEIGHTED:
        return (
            f"ppo's ratio and {estimator}'s weights would correct staleness twice; "
            f"ppo goes with {', '.join(UNWEIGHTED)}"
        )
    if config.learner.target_kl and config.update in ("natural", "trpo"):
        return f"{config.update} takes its KL from learner.kl_budget, not target_kl"
    if config.policy.shared_encoder and config.update not in MINIBATCH_RULES:
        return (
            f"{config.update} has no minibatches in which the critic could train a shared encoder; "
            "set policy.shared_encoder: false"
        )
    if config.learners > 1 and not config.workers:
        return "several learners need Ray, and workers 0 runs without it"
    if config.cluster.min_workers > (config.cluster.max_workers or MAX_WORKERS):
        return "cluster.min_workers is above cluster.max_workers"
    if config.guide.dataset and estimator in UNWEIGHTED:
        return (
            f"{estimator} has no importance weights, so it would take guide.dataset's "
            "actions for the policy's own"
        )
    if config.guide.dataset and config.teacher:
        return "guide.dataset has no word of the teacher for its steps"
    if not (config.learner.reward_weight or (config.teacher and config.learner.teacher_weight)):
        return "with learner.reward_weight 0 and no teacher there is nothing to learn from"
    if config.teacher and config.update not in MINIBATCH_RULES:
        return f"a teacher is copied in minibatches, which {config.update} does not have"
    if config.agents.league and config.agents.frozen:
        return "agents.league needs both players to learn, and agents.frozen holds one still"
    envs, per_worker = config.sampling.envs, config.sampling.envs_per_worker
    if per_worker and "sampling.envs" not in config.on_auto and envs != config.parallel_envs:
        return (
            f"sampling.envs is {envs}, but sampling.envs_per_worker makes {config.parallel_envs}; "
            "set the first to auto, or the second to null"
        )
    if not per_worker and envs > MAX_ENVS_PER_WORKER:  # One worker may have to take them all.
        return f"sampling.envs above {MAX_ENVS_PER_WORKER:,} needs sampling.envs_per_worker"
    return None
