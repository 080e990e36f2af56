"""Giving each setting on `auto` its value: for a new run, on `resume`, and after a live change."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dist_pg.config import Config, yaml_text
from dist_pg.config.combinations import require_consistent
from dist_pg.config.fields import FIXED, INHERITED, LIVE
from dist_pg.config.layers import Settings
from dist_pg.config.mistakes import nearest_setting
from dist_pg.config.settings import dotted, names_in
from dist_pg.errors import InputError
from dist_pg.planning import derived
from dist_pg.process import user_code
from dist_pg.spaces import Outline


def choose(config: Config, task: Outline | None, kept: Mapping[str, Any] | None = None) -> Config:
    """`kept` wins over the method's needs, those over the preset, and that over the task's rules.

    With no `task` those rules are left out, which is enough to build the environment.
    """
    preset, kept = _presets().get(config.env.removeprefix("envpool:"), {}), dict(kept or {})
    defaults = {name: each.field.default for name, each in Config.settings().items()}
    config = config.choosing(defaults)  # No rule may follow what was chosen before.
    firm = dotted(preset) | derived.for_the_method(config) | kept
    config = config.choosing(firm)
    if task:
        for rule in derived.FOR_THE_TASK:
            config = config.choosing(rule(config, task) | firm)
    if config.sampling.envs_per_worker:
        config = config.choosing({"sampling.envs": config.parallel_envs})
    require_consistent(config)
    return config


def inherited_from(source: Config) -> Settings:
    """What a run keeps of the one whose weights it starts from."""
    values = source.by_name()
    return {name: values[name] for name in Config.named_with(INHERITED)}


def for_resume(stored: Config, settings: Mapping[str, Any], task: Outline | None) -> Config:
    """All is chosen anew but the budget, and what the stored state depends on."""
    lasting = ["steps", *Config.named_with(FIXED | INHERITED)]
    kept = {name: value for name, value in stored.chosen().items() if name in lasting}
    config = choose(stored.changed(**settings), task, kept)
    for name in differences(stored, config):
        if name in Config.named_with(FIXED):
            raise InputError(
                f"{name} cannot change when a run resumes. "
                "For a new run that starts from this one's weights, set init_from."
            )
    return config


def for_live_change(config: Config, settings: Mapping[str, Any], task: Outline) -> Config:
    """Of the settings on `auto`, only the live ones follow."""
    live = Config.named_with(LIVE)
    for name in names_in(settings):
        if name not in Config.settings():
            raise InputError(f"Unknown setting '{name}'.{nearest_setting(name, Config)}")
        if name not in live:
            raise InputError(f"{name} cannot change during a run. These can: {', '.join(live)}.")
    following = set(live) - {"steps", *Config.named_with(INHERITED)}
    kept = {name: value for name, value in config.chosen().items() if name not in following}
    return choose(config.changed(**settings), task, kept)


def differences(before: Config, after: Config) -> list[str]:
    """The settings that differ. Code that had no import path may be given anew in its place."""
    new = json.dumps(after.by_name())
    for was, now in zip(before.own_code(), after.own_code(), strict=False):
        if not user_code.is_importable(was):
            new = new.replace(json.dumps(now), json.dumps(was))
    old = before.by_name()
    return [name for name, value in json.loads(new).items() if value != old[name]]


@functools.cache
def _presets() -> Settings:
    """By environment. EnvPool's copies of Gymnasium's tasks have the same ids."""
    return yaml_text.read(Path(__file__).with_name("presets.yaml"))
