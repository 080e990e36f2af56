"""Which settings may change once a run has begun: on `resume`, or live from a callback."""

import json
import math
from collections.abc import Mapping
from typing import Any

from dist_pg.config.layers import Settings, merge, nested
from dist_pg.config.mistakes import nearest_setting
from dist_pg.config.settings import Config
from dist_pg.errors import InputError
from dist_pg.process import user_code

# These are read anew at each update.
LIVE = (
    "steps",
    "stop_at_return",
    "workers",
    "lr",
    "gamma",
    "gae_lambda",
    "weight_cap",
    "trace_cap",
    "prefix_decay",
    "learner.critic_lr",
    "learner.passes",
    "learner.critic_passes",
    "learner.entropy_bonus",
    "learner.early_entropy_bonus",
    "learner.bonus_std_limit",
    "learner.bonus_barrier",
    "learner.mean_penalty",
    "learner.clip_range",
    "learner.behavior_bound",
    "learner.kl_budget",
    "learner.target_kl",
    "learner.lag_tolerance",
)
# These say what the run is, or give its stored weights and optimizer state their meaning.
FIXED = (
    "env",
    "wrappers",
    "action_mask",
    "seed",
    "init_from",
    "policy",
    "learner.optimizer",
    "learner.soap_layers",
    "learner.soap_width",
    "run.experiment",
    "run.name",
    "run.key",
)


# What the run would otherwise adjust by itself, and the value that stops it from doing so.
_STOPS_ADJUSTING: dict[str, dict[str, Any]] = {
    "learner.entropy_bonus": {
        "learner.early_entropy_bonus": 0,
        "learner.bonus_std_limit": math.inf,
        "learner.bonus_barrier": 0,
    },
    "sampling.envs": {"sampling.envs_per_worker": None},
    "sampling.fresh_steps": {"sampling.grow_batch": False},
    "learner.behavior_bound": {"learner.max_reuse": 1},
    "learner.std_lr_factor": {"learner.max_reuse": 1},
    "learner.window": {"learner.max_reuse": 1},
    "learner.passes": {"learner.max_reuse": 1},
    "learner.critic_passes": {"learner.max_reuse": 1},
}


def as_given(settings: Mapping[str, Any]) -> Settings:
    """`settings`, and whatever else it takes for them to stay as they were given."""
    implied: dict[str, Any] = {}
    for name in named_in(settings):
        implied |= _STOPS_ADJUSTING.get(name, {})
    return merge(nested(implied), nested(settings))


def is_among(name: str, names_and_groups: tuple[str, ...]) -> bool:
    return name in names_and_groups or name.partition(".")[0] in names_and_groups


def differences(before: Config, after: Config) -> list[str]:
    """The settings that differ. Code that had no import path may be given anew in its place."""
    new = json.dumps(after.by_name())
    for was, now in zip(before.own_code(), after.own_code(), strict=False):
        if not user_code.is_importable(was):
            new = new.replace(json.dumps(now), json.dumps(was))
    old = before.by_name()
    return [name for name, value in json.loads(new).items() if value != old[name]]


def for_resume(stored: Config, settings: Mapping[str, Any]) -> Config:
    config = stored.changed(**as_given(settings))
    for name in differences(stored, config):
        if is_among(name, FIXED):
            raise InputError(
                f"{name} cannot change when a run resumes. "
                "For a new run that starts from this one's weights, set init_from."
            )
    return config


def named_in(settings: Mapping[str, Any]) -> list[str]:
    """The dotted names of settings that are given by group, by dotted name, or both ways."""
    names = []
    for name, value in settings.items():
        is_group = isinstance(value, dict) and name not in dict(Config.settings())
        names += [f"{name}.{inner}" for inner in value] if is_group else [name]
    return names


def live(config: Config, settings: Mapping[str, Any]) -> Config:
    for name in named_in(settings):
        if name in LIVE:
            continue
        if name not in dict(Config.settings()):
            raise InputError(f"Unknown setting '{name}'.{nearest_setting(name, Config)}")
        raise InputError(f"{name} cannot change during a run. These can: {', '.join(LIVE)}.")
    return config.changed(**as_given(settings))
