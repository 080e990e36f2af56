"""Short labels that tell groups of runs apart."""

import json
import re
from collections.abc import Sequence

from dist_pg.config import Config
from dist_pg.config.fields import AUTO, INCIDENTAL, STEERED

UNFINISHED = "unfinished_at"
MAX_LENGTH = 60
_MAX_VALUE_LENGTH = 32


def bears_on_learning(setting: str) -> bool:
    """Unlike the rest of their group, the environment's variables may pick the task."""
    return setting == "cluster.env_vars" or not Config.settings()[setting].traits & INCIDENTAL


def method_of(config: Config) -> dict[str, str]:
    """The settings that bear on learning, as text. Runs with equal methods form a group."""
    steered = config.on_auto.intersection(Config.named_with(STEERED))
    values = config.by_name() | dict.fromkeys(steered, AUTO)
    return {
        name: value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        for name, value in values.items()
        if bears_on_learning(name)
    }


def differing(methods: Sequence[dict[str, str]]) -> list[str]:
    return [name for name in methods[0] if len({each[name] for each in methods}) > 1]


def labels(configs: Sequence[Config], courses: Sequence[dict[str, str]] = ()) -> list[str]:
    """One for each config. `courses` has what else sets each run apart, such as a resume.

    A label leaves out what the runs chose. If it is still long, it keeps only as many settings
    as tell the groups apart.
    """
    methods = [method_of(config) for config in configs]
    given = [name for name in differing(methods) if any(name not in x.on_auto for x in configs)]
    events = list(dict.fromkeys(name for course in courses for name in course))
    for method, course in zip(methods, courses, strict=False):
        method |= dict.fromkeys(events, "") | course
    # That a run is unfinished shows even if all are.
    given += [name for name in events if name in differing(methods) or name == UNFINISHED]
    # Runs that differ only in what they chose, as those of two releases may, show that.
    names = given or differing(methods) or ["env"]
    texts = [_text(method, names) for method in methods]
    if max(map(len, texts)) > MAX_LENGTH:
        needed = _needed_to_tell_apart(methods, names)
        more = f" +{len(names) - len(needed)} more" if len(needed) < len(names) else ""
        texts = [_shortened(_text(each, needed), MAX_LENGTH - len(more)) + more for each in methods]
    return [
        f"{text} #{texts[: index + 1].count(text)}" if texts.count(text) > 1 else text
        for index, text in enumerate(texts)
    ]


def _needed_to_tell_apart(methods: Sequence[dict[str, str]], names: list[str]) -> list[str]:
    def groups(shown: list[str]) -> int:
        return len({tuple(method[name] for name in shown) for method in methods})

    needed = [UNFINISHED] if UNFINISHED in names else []
    for name in names:
        if groups([*needed, name]) > groups(needed):
            needed.append(name)
    return needed or names


def _text(method: dict[str, str], names: list[str]) -> str:
    shown = [name for name in names if method[name]] or ["env"]
    return " ".join(
        f"{name}={_shortened(_brief(method[name]), _MAX_VALUE_LENGTH)}" for name in shown
    )


def _brief(value: str) -> str:
    """A sweep draws numbers with 17 digits."""
    return re.sub(r"\d+\.\d{5,}(e-?\d+)?", lambda number: f"{float(number[0]):.4g}", value)


def _shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    half = (length - 3) // 2
    return f"{text[:half]}...{text[-half:]}"
