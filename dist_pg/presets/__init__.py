"""From what the user typed to a `Config`.

Later layers win: plain defaults, derived ones, the environment's preset, the settings that the
estimator and the update rule bring, the config file, then flags.
"""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dist_pg.config import Config, changes, validate, yaml_text
from dist_pg.config.layers import Settings, merge, nested
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.errors import InputError
from dist_pg.estimators.table import WHOLE_EPISODES
from dist_pg.presets import derived
from dist_pg.spaces import Spaces


def given_settings(target: str, overrides: Mapping[str, Any]) -> Settings:
    """`target` is an environment's id or a config file. Keys may be dotted."""
    path = config_file(target)
    return merge(_read_config(path) if path else {"env": target}, nested(overrides))


def resolve(
    target: str,
    overrides: Mapping[str, Any],
    spaces: Spaces | None = None,
    agents: int = 1,
    longest_episode: int | None = None,
) -> Config:
    """Without `spaces` nothing is derived, which is enough to build the environment."""
    given = given_settings(target, overrides)
    env, is_version_1 = given.get("env"), given.get("version") == 1
    environments = _shipped("version_1" if is_version_1 else "environments")
    # EnvPool's copies of Gymnasium's tasks have their presets.
    preset = environments.get(env.removeprefix("envpool:"), {}) if isinstance(env, str) else {}
    chosen = {name: field.default for name, field in Config.settings()} | preset | given
    methods = _shipped("methods")
    needs_episodes = str(chosen["estimator"]).lower() in WHOLE_EPISODES
    for_episodes = methods["whole episodes in version 1" if is_version_1 else "whole episodes"]
    estimator = for_episodes if needs_episodes else {}
    update = methods["update"].get(str(chosen["update"]).lower(), {})
    settings = changes.as_given(functools.reduce(merge, [preset, update, estimator, given]))
    config = validate(settings)
    if spaces is None or is_version_1:
        return config
    named = changes.named_in(settings)
    defaults = derived.defaults(
        config.steps,
        spaces,
        agents=agents,
        fresh_steps=config.sampling.fresh_steps if "sampling.fresh_steps" in named else None,
        width=max(config.policy.hidden, default=1) if "policy.hidden" in named else None,
    )
    if spaces.rows.has_pixels and config.update in MINIBATCH_RULES:
        defaults |= derived.for_pixels()
    defaults |= derived.for_short_episodes(longest_episode)
    return validate(merge(nested(defaults), settings))


def config_file(target: str) -> Path | None:
    path = Path(target)
    return path if path.suffix.lower() in (".yaml", ".yml", ".json") else None


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """`KEY=VALUE` strings; each value is read as it would be in a config file."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, got '{assignment[:80]}'.")
        if key in settings:
            raise InputError(f"The setting '{key}' is given twice.")
        settings[key] = yaml_text.parse(text, source=f"--set {key}")
    return settings


def _read_config(path: Path) -> Settings:
    document = yaml_text.read(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold settings, starting with a line like 'env: Ant-v5'.")
    return nested(document)


@functools.cache
def _shipped(name: str) -> Settings:
    return yaml_text.read(Path(__file__).with_name(f"{name}.yaml"))
