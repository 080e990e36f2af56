"""Whether a config suits its task and its limit of memory."""

from dist_pg.config import Config
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.policies.architecture import has_encoder, require_small_networks
from dist_pg.spaces import Spaces


def require_suited(config: Config, task: Task) -> None:
    for spaces in task.learning.values():
        # What an encoder makes of the observation shows only once it is built.
        inputs = 1 if has_encoder(spaces, config.policy) else spaces.of_actor.features
        require_small_networks(spaces, config.policy, inputs)
        _require_logits_fit(config, spaces)
        if config.policy.shared_encoder and not has_encoder(spaces, config.policy):
            raise InputError("policy.shared_encoder needs an image or a policy.network to share.")
        if config.learner.mean_penalty and not spaces.actions.continuous:
            raise InputError(f"learner.mean_penalty needs a Box action, and {config.env} has none.")
    _require_replay_fits(config, task)
    if config.agents.league and not task.players:
        raise InputError(f"agents.league needs a game of two players, and {config.env} is none.")
    if config.learner.symmetry and not task.mirror:
        raise InputError("learner.symmetry needs a MujocoTask with a mirror, and no wrappers.")
    if config.guide.dataset and task.named_policies:
        raise InputError("guide.dataset holds one policy's episodes, and this run names several.")


def replay_bytes(config: Config, task: Task) -> int:
    spaces, steps = task.outline.spaces, _replay_steps(config)
    others = spaces.actions.size + spaces.actions.continuous + config.policy.memory + 4
    remembers = config.policy.memory or config.policy.history > 1
    stays_bytes = config.policy.shared_encoder or not remembers
    if spaces.rows.has_pixels and stays_bytes and config.update in MINIBATCH_RULES:
        return 2 * (spaces.rows.nbytes + 4 * others) * steps  # stored, and joined
    # An update holds four float32 copies: stored, joined, normalized and ready for minibatches.
    history = 0 if spaces.has_images else (config.policy.history - 1) * spaces.of_actor.features
    return 4 * (4 * (spaces.features + others) + 2 * history) * steps


def _replay_steps(config: Config) -> int:
    """Of one learner."""
    per_update = max(
        config.fresh_steps // config.learners, config.most_envs_per_worker * config.fragment
    )
    return per_update * config.learner.window


def _require_logits_fit(config: Config, spaces: Spaces) -> None:
    """An update holds the replay's logits and their log-probabilities, in float32."""
    choices, limit = spaces.actions.choices, config.learner.max_replay_bytes
    needed = 2 * 4 * len(choices) * max(choices, default=0) * _replay_steps(config)
    if needed > limit:
        raise InputError(
            f"The action's {sum(choices):,} values would need {needed / 1e9:.3g} GB in the replay, "
            f"and learner.max_replay_bytes is {limit / 1e9:.3g} GB. Raise that, or split a large "
            "choice into a MultiDiscrete of small ones."
        )


def _require_replay_fits(config: Config, task: Task) -> None:
    needed, limit = replay_bytes(config, task), config.learner.max_replay_bytes
    if needed > limit:
        raise InputError(
            f"The replay would need {needed / 1e9:.3g} GB, and learner.max_replay_bytes is "
            f"{limit / 1e9:.3g} GB. Raise that, or lower sampling.fresh_steps or learner.window."
        )
