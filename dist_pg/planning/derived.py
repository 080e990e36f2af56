"""The rules for settings on `auto`. Each reads the values in force, given or chosen, and gives
values by dotted name. No rule asks whether a value was given, so typing one changes nothing else.

docs/settings.md states these rules in one table.
"""

import math

from dist_pg.config import Config
from dist_pg.config.layers import Settings
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.estimators.table import WHOLE_EPISODES
from dist_pg.spaces import Outline
from dist_pg.spaces.observations import is_dense

# The rules scale up from a task of this size.
_INPUTS, _ACTION_ENTRIES = 17, 6
_SHORT_EPISODE_STEPS = 100


def for_the_method(config: Config) -> Settings:
    """What the update rule and the estimator need, whatever the task."""
    values: Settings = {}
    if config.update == "ppo":
        values |= {"estimator": "gae"}
    if config.update not in MINIBATCH_RULES:
        values |= {"learner.window": 2, "learner.max_reuse": 1}
    if config.update == "adam":  # One step per update needs a long stride and frequent updates.
        values |= {"lr": 5e-3, "sampling.fresh_steps": 1024}
    if config.estimator in WHOLE_EPISODES:
        # Products of many ratios, or none at all, cannot correct old episodes, so these keep no
        # window. Few environments keep a batch of whole episodes near the fresh steps.
        values |= {"sampling.whole_episodes": True, "sampling.envs": 8}
        values |= {"learner.window": 1, "learner.passes": 4, "learner.max_reuse": 1}
    return values


def _fresh_steps(config: Config, task: Outline) -> Settings:
    """A larger budget buys more updates and better ones in equal measure."""
    entries = max(task.spaces.actions.size, _ACTION_ENTRIES)
    nearest = 2 ** round(math.log2(0.8 * math.sqrt(config.steps * entries)))
    return {"sampling.fresh_steps": max(nearest, 1024)}


def _batch(config: Config, task: Outline) -> Settings:
    fresh = config.sampling.fresh_steps
    lanes = min(max(2 ** int(math.log2(2 * fresh) / 2), 32), 4096)
    return {
        "sampling.envs": math.ceil(lanes / task.agents),
        "learner.minibatch": 512 if fresh < 2048 else max(fresh // 4, 1024),
        # Old steps hold the policy back, so the window is no longer than a good gradient needs.
        "learner.window": 4 if fresh < 4096 else 2,
    }


def _widths(config: Config, task: Outline) -> Settings:
    """Wide layers pay where there are many inputs, and enough steps to learn their use."""
    size = _inputs(task) * config.steps
    return {"policy.hidden": [64, 64] if size < 1e8 else [128, 128] if size < 3e8 else [256, 128]}


def _learning_rates(config: Config, task: Outline) -> Settings:
    gain = math.sqrt(_INPUTS / _inputs(task))
    narrowness = min(64 / max(config.policy.hidden, default=1), 1)
    return {
        "policy.input_gain": _two_digits(gain),
        "lr": _two_digits(1e-3 * math.sqrt(narrowness) * gain**0.2),
        "learner.critic_lr": _two_digits(4e-3 * narrowness),
    }


def _box_actions(config: Config, task: Outline) -> Settings:
    values: Settings = {"policy.widest_action_range": task.spaces.guesses.widest_action_range}
    if task.spaces.actions.continuous:
        values |= {"gae_lambda": 0.9}
    if 0 < task.spaces.actions.continuous < _ACTION_ENTRIES:
        # Noise on a few entries costs little, and a task that loses it early may never get going.
        values |= {"policy.initial_std": 0.6, "learner.std_lr_factor": 1}
    return values


def _early_bonus(config: Config, task: Outline) -> Settings:
    """A std falls to where the bonus just pays for what its noise costs."""
    if config.learner.entropy_bonus:  # The user's own takes the place of all this.
        return {}
    if entries := task.spaces.actions.continuous:
        return {
            "learner.early_entropy_bonus": _two_digits(min(6e-6 * math.sqrt(config.steps), 0.015)),
            # Noise beyond an action's bounds is clipped and costs nothing, so it would run away.
            "learner.bonus_std_limit": 1.0 if entries < _ACTION_ENTRIES else 0.5,
        }
    if any(map(is_dense, task.spaces.observations.leaves)):
        return {"learner.early_entropy_bonus": 0.01}
    # Where states are only names, an action that is given up in some is never tried in the rest.
    return {"learner.early_entropy_bonus": 0.08, "learner.bonus_barrier": 2}


def _pixels(config: Config, task: Outline) -> Settings:
    """A CNN costs more than a simulator's step, so it gets few epochs, for both networks."""
    if not (task.spaces.rows.has_pixels and config.update in MINIBATCH_RULES):
        return {}
    return {
        "gamma": 0.99,
        "policy.shared_encoder": True,
        "learner.minibatch": 256,
        "learner.window": 1,
        "learner.passes": 3,
        # Evaluations run the CNN too, and one each minute would keep a core busy.
        "evaluation.every": 300,
        "evaluation.timeout": 300,
    }


def _short_episodes(config: Config, task: Outline) -> Settings:
    """Values that reach far past an episode's cut rest on the critic's own guesses."""
    return {"policy.critic_sees_time": (task.longest_episode or math.inf) <= _SHORT_EPISODE_STEPS}


# Each sees what those before it have chosen, and wins over them.
FOR_THE_TASK = (
    _fresh_steps,
    _batch,
    _widths,
    _learning_rates,
    _box_actions,
    _early_bonus,
    _pixels,
    _short_episodes,
)


def _inputs(task: Outline) -> int:
    """An image reaches the MLP through a CNN, and a one-hot choice has one entry that is on."""
    leaves = task.spaces.of_actor.observations.leaves
    return max(sum(leaf.size for leaf in leaves if leaf.image_axis is None), _INPUTS)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
