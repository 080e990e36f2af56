"""Settings as nested dicts: dotted names, and one layer over another."""

from collections.abc import Mapping
from typing import Any

from dist_pg.config import yaml_text
from dist_pg.errors import InputError

Settings = dict[str, Any]


def nested(dotted: Mapping[Any, Any]) -> Settings:
    """`a.b: 1` as `a: {b: 1}`."""
    settings: Settings = {}
    for key, value in dotted.items():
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
