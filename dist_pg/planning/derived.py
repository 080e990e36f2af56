"""The rules for settings on `auto`. Each reads the values in force, given or chosen, and gives
values by dotted name. No rule asks whether a value was given, so typing one changes nothing else.

docs/settings.md states these rules in one table.
"""

import math

from dist_pg.config import Config
from dist_pg.config.layers import Settings
from dist_pg.config.settings import MANY_ENTRIES, MINIBATCH_RULES
from dist_pg.estimators.table import WHOLE_EPISODES
from dist_pg.spaces import Outline

# The rules scale up from a task of this size.
_INPUTS, _ACTION_ENTRIES = 17, 6
_LEAGUE, _FRAGMENT = 8, 16
_LARGE_REPLAY = 5 * 10**7  # numbers, which take about 16 bytes each


def for_the_method(config: Config) -> Settings:
    """What the update rule and the estimator need, whatever the task."""
    values: Settings = {}
    if config.update == "ppo":
        values |= {"estimator": "gae"}
    if config.update not in MINIBATCH_RULES:
        values |= {"learner.window": 2, "learner.max_reuse": 1}
    if config.teacher:  # The teacher's own noise is what a student should have.
        values |= {"learner.reward_weight": 0, "learner.exploration": 0}
    if config.update == "adam":  # One step per update needs a long stride and frequent updates.
        values |= {"lr": 5e-3, "sampling.fresh_steps": 1024}
    if config.estimator in WHOLE_EPISODES:
        # Products of many ratios, or none at all, cannot correct old episodes, so these keep no
        # window. Few environments keep a batch of whole episodes near the fresh steps.
        values |= {"sampling.whole_episodes": True, "sampling.envs": 8}
        values |= {"learner.window": 1, "learner.passes": 4, "learner.max_reuse": 1}
    return values


def _least_fragment(config: Config, task: Outline) -> Settings:
    return {"sampling.min_fragment": _FRAGMENT * task.agents}


def _fresh_steps(config: Config, task: Outline) -> Settings:
    """A larger budget buys more updates and better ones in equal measure."""
    entries = max(task.spaces.actions.size, _ACTION_ENTRIES)
    nearest = 2 ** round(math.log2(0.8 * math.sqrt(config.steps * entries)))
    envs = config.sampling.envs_per_worker or config.sampling.envs
    one_round = _FRAGMENT * max(envs, 2 * task.agents)  # of the two workers that a run has
    return {"sampling.fresh_steps": max(nearest, 1024, one_round)}


def _batch(config: Config, task: Outline) -> Settings:
    fresh = config.sampling.fresh_steps
    lanes = min(max(2 ** int(math.log2(2 * fresh) / 2), 32), 4096)
    # Old steps hold the policy back, so the window is no longer than a good gradient needs.
    window = 8 if fresh < 4096 else 4
    features = task.spaces.features * config.policy.history
    numbers = window * fresh * (features + sum(task.spaces.actions.choices))
    return {
        "sampling.envs": math.ceil(lanes / task.agents),
        "learner.minibatch": 512 if fresh < 2048 else max(fresh // 4, 1024),
        "learner.window": window if numbers <= _LARGE_REPLAY else window // 2,
    }


def _widths(config: Config, task: Outline) -> Settings:
    """Wide layers pay where there are many inputs, and enough steps to learn their use. So they
    do in a zero-sum game, whose opponent finds each position that a network gets wrong."""
    size = math.inf if task.is_zero_sum else _inputs(task) * config.steps
    return {"policy.hidden": [64, 64] if size < 1e8 else [128, 128] if size < 3e8 else [256, 128]}


def _scaling_with_width(config: Config, task: Outline) -> Settings:
    narrowness = min(128 / max(config.policy.hidden, default=1), 1)
    return {
        "policy.input_gain": _two_digits(
            math.sqrt(_INPUTS / _inputs(task) / config.policy.history)
        ),
        "learner.critic_lr": _two_digits(2e-3 * narrowness),
    }


def _trace(config: Config, task: Outline) -> Settings:
    """Each further entry's noise blurs what the others have done, the more the longer the trace."""
    further = max(task.spaces.actions.size - MANY_ENTRIES, 0)
    return {"gae_lambda": round(max(config.gae_lambda - 0.011 * further, 0.92), 3)}


def _action_range(config: Config, task: Outline) -> Settings:
    return {"policy.widest_action_range": task.spaces.guesses.widest_action_range}


def _critic_only(config: Config, task: Outline) -> Settings:
    return {"policy.critic_only": list(task.spaces.critic_only)}


def _exploration(config: Config, task: Outline) -> Settings:
    """Among many entries, what one's noise costs is too hard to measure, so its std barely moves.

    The user's own bonus takes the place of the run's steering.
    """
    fewness = _ACTION_ENTRIES / max(task.spaces.actions.continuous, _ACTION_ENTRIES)
    values: Settings = {"policy.initial_std": _two_digits(0.6 * fewness**0.3)}
    return values | ({"learner.exploration": 0} if config.learner.entropy_bonus else {})


def _pixels(config: Config, task: Outline) -> Settings:
    """A CNN costs more than a simulator's step, so it gets few epochs, for both networks."""
    if not (task.spaces.rows.has_pixels and config.update in MINIBATCH_RULES):
        return {}
    return {
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "sampling.envs": max(config.sampling.envs, math.ceil(64 / task.agents)),
        "policy.shared_encoder": task.all_have_images,
        # One frame's action matters so little that the usual price would keep it random.
        "learner.exploration": min(config.learner.exploration, 0.1),
        "learner.minibatch": 256,
        "learner.window": 1,
        "learner.passes": 3,
        "learner.critic_passes": 4,
        # Evaluations run the CNN too, and one each minute would keep a core busy.
        "evaluation.every": 300,
        "evaluation.timeout": 300,
    }


def _league(config: Config, task: Outline) -> Settings:
    return {"agents.league": _LEAGUE} if task.is_zero_sum and not config.agents.frozen else {}


def _self_play(config: Config, task: Outline) -> Settings:
    """Unless all is in the open, an opponent who knew the next move could exploit it. Games are
    short and luck counts, so new ones are worth more than epochs."""
    if not (task.is_zero_sum or config.agents.league):
        return {}
    return {
        "policy.serving": "likeliest" if task.hides_nothing else "sampled",
        "learner.slow_policy": 1,
        "learner.passes": min(config.learner.passes, 6),
        "learner.critic_passes": min(config.learner.critic_passes, 4),
        "evaluation.episodes": 200,
    }


def _teams(config: Config, task: Outline) -> Settings:
    """To each agent, what the others do is luck. Long steps and many epochs would learn that luck
    by heart, the usual price would outweigh the little that is its own, and a long horizon adds
    more of it."""
    is_game = task.is_zero_sum or config.agents.league
    if task.agents == 1 or is_game or config.update not in MINIBATCH_RULES:
        return {}
    return {
        "gamma": 0.9,
        "learner.passes": 2,
        "learner.critic_passes": 2,
        "learner.target_kl": 0.002,
        "learner.exploration": min(config.learner.exploration, 0.03),
    }


def _symmetry(config: Config, task: Outline) -> Settings:
    return {"learner.symmetry": 0.5} if task.has_mirror else {}


# Each sees what those before it have chosen, and wins over them.
FOR_THE_TASK = (
    _least_fragment,
    _fresh_steps,
    _batch,
    _widths,
    _scaling_with_width,
    _trace,
    _action_range,
    _critic_only,
    _exploration,
    _pixels,
    _league,
    _self_play,
    _teams,
    _symmetry,
)


def _inputs(task: Outline) -> int:
    """An image reaches the MLP through a CNN, and a one-hot choice has one entry that is on."""
    leaves = task.spaces.of_actor.observations.leaves
    return max(sum(leaf.size for leaf in leaves if leaf.image_axis is None), _INPUTS)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
