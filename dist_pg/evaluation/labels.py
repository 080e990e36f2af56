"""Short labels that tell groups of runs apart."""

import json
import re
from collections.abc import Sequence

from dist_pg import presets
from dist_pg.config import DERIVED, Config
from dist_pg.config.settings import SOMETIMES_DERIVED
from dist_pg.errors import InputError

MAX_LENGTH = 60
_MAX_VALUE_LENGTH = 32
_NOT_A_METHOD = ("seed", "device", "run.", "cluster.", "evaluation.")
_BRING_SETTINGS = ("env", "estimator", "update", "steps")


def method_of(config: Config) -> dict[str, str]:
    """The settings that bear on learning, as text. Runs with equal methods form a group."""
    return {
        name: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for name, value in config.by_name().items()
        if not name.startswith(_NOT_A_METHOD)
    }


def differing(methods: Sequence[dict[str, str]]) -> list[str]:
    return [name for name in methods[0] if len({each[name] for each in methods}) > 1]


def labels(configs: Sequence[Config]) -> list[str]:
    """One for each config, all of which have different methods.

    A label leaves out what a preset brought. If it is still long, it keeps only as many settings
    as tell the groups apart.
    """
    methods = [method_of(config) for config in configs]
    chosen = {name for config in configs for name in _chosen_by_user(config)}
    derived = chosen.intersection([*DERIVED, *SOMETIMES_DERIVED])
    chosen -= {name for name in derived if not _varies_within_a_task(methods, name)}
    names = [name for name in differing(methods) if name in chosen] or ["env"]
    texts = [_text(method, names) for method in methods]
    if max(map(len, texts)) > MAX_LENGTH:
        needed = _needed_to_tell_apart(methods, names)
        more = f" +{len(names) - len(needed)} more" if len(needed) < len(names) else ""
        texts = [_shortened(_text(each, needed), MAX_LENGTH - len(more)) + more for each in methods]
    return [
        f"{text} #{texts[: index + 1].count(text)}" if texts.count(text) > 1 else text
        for index, text in enumerate(texts)
    ]


def _chosen_by_user(config: Config) -> list[str]:
    method = method_of(config)
    try:
        given = {name: getattr(config, name) for name in _BRING_SETTINGS}
        brought = method_of(presets.resolve(config.env, given))
    except InputError:  # These are valid only together with another of its settings.
        return list(method)
    return [name for name in method if name in _BRING_SETTINGS or method[name] != brought[name]]


def _varies_within_a_task(methods: Sequence[dict[str, str]], name: str) -> bool:
    """A derived default differs only between tasks or budgets, which the label names anyway."""
    tasks = {(method["env"], method["steps"]) for method in methods}
    return len({(method["env"], method["steps"], method[name]) for method in methods}) > len(tasks)


def _needed_to_tell_apart(methods: Sequence[dict[str, str]], names: list[str]) -> list[str]:
    def groups(shown: list[str]) -> int:
        return len({tuple(method[name] for name in shown) for method in methods})

    needed: list[str] = []
    for name in names:
        if groups([*needed, name]) > groups(needed):
            needed.append(name)
    return needed or names


def _text(method: dict[str, str], names: list[str]) -> str:
    return " ".join(
        f"{name}={_shortened(_brief(method[name]), _MAX_VALUE_LENGTH)}" for name in names
    )


def _brief(value: str) -> str:
    """A sweep draws numbers with 17 digits."""
    return re.sub(r"\d+\.\d{5,}(e-?\d+)?", lambda number: f"{float(number[0]):.4g}", value)


def _shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = (length - 3) // 2
    return f"{text[:half]}...{text[-half:]}"
