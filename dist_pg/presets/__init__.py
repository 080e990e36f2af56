"""From what the user typed to a `Config`.

Later layers win: defaults, the environment's preset, the settings that the estimator and the
update rule bring, the config file, then flags.
"""

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dist_pg import yaml_text
from dist_pg.config import Config, validate
from dist_pg.errors import InputError

Settings = dict[str, Any]


def resolve(target: str, overrides: Mapping[str, Any]) -> Config:
    """`target` is an environment's id or a config file. Keys may be dotted."""
    path = config_file(target)
    given = merge(_read_config(path) if path else {"env": target}, _nested(overrides.items()))
    env = given.get("env")
    preset = _shipped("environments").get(env, {}) if isinstance(env, str) else {}
    chosen = {name: field.default for name, field in Config.settings()} | preset | given
    methods = _shipped("methods")
    estimator = methods["estimator"].get(str(chosen["estimator"]), {})
    update = methods["update"].get(str((chosen | estimator | given)["update"]), {})
    return validate(functools.reduce(merge, [preset, update, estimator, given]))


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
    return _nested(document.items())


def _nested(items: Iterable[tuple[Any, Any]]) -> Settings:
    """`a.b: 1` as `a: {b: 1}`."""
    settings: Settings = {}
    for key, value in items:
        names = str(key).split(".")
        if len(names) > yaml_text.MAX_DEPTH:
            raise InputError(f"A setting's name has more than {yaml_text.MAX_DEPTH} parts.")
        for name in reversed(names[1:]):
            value = {name: value}
        _add_once(settings, names[0], value, path=names[0])
    return settings


def _add_once(settings: Settings, name: str, value: Any, *, path: str) -> None:
    if name not in settings:
        settings[name] = merge({}, value) if isinstance(value, dict) else value
    elif isinstance(settings[name], dict) and isinstance(value, dict):
        for inner, item in value.items():
            _add_once(settings[name], inner, item, path=f"{path}.{inner}")
    else:
        raise InputError(f"The setting '{path}' is given twice.")


def merge(lower: Settings, upper: Settings) -> Settings:
    """A new dict in which `upper` wins, group by group."""
    merged = dict(lower)
    for name, value in upper.items():
        below = merged.get(name)
        if isinstance(value, dict):
            merged[name] = merge(below if isinstance(below, dict) else {}, value)
        elif not (value is None and isinstance(below, dict)):  # a heading with nothing under it
            merged[name] = value
    return merged


@functools.cache
def _shipped(name: str) -> Settings:
    return yaml_text.read(Path(__file__).with_name(f"{name}.yaml"))
