"""How a setting is declared: its default, its range, its documentation and its traits."""

import enum
import functools
from collections.abc import Callable
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

AUTO = "auto"


class Trait(enum.Flag):
    """With neither LIVE nor FIXED, a setting can change when the run resumes."""

    NONE = 0
    LIVE = enum.auto()  # It is read anew at each update, so a callback can change it.
    FIXED = enum.auto()  # It says what the run is, or gives its stored state a meaning.
    DERIVED = enum.auto()  # It is `auto` until it is given; `planning/choosing.py` has the rules.
    INHERITED = enum.auto()  # The weights depend on it, so `init_from` brings it along.
    PER_ATTEMPT = enum.auto()  # A restarted job may have another value.
    INCIDENTAL = enum.auto()  # `compare` pools runs that differ in it.
    STEERED = enum.auto()  # On `auto` its value is only where the run starts.


LIVE, FIXED, DERIVED = Trait.LIVE, Trait.FIXED, Trait.DERIVED
INHERITED, PER_ATTEMPT, INCIDENTAL = Trait.INHERITED, Trait.PER_ATTEMPT, Trait.INCIDENTAL
STEERED = Trait.STEERED


class Setting(NamedTuple):
    field: FieldInfo
    traits: Trait


def setting(default: Any, description: str, traits: Trait = Trait.NONE, **limits: Any) -> Any:
    """For a derived setting, `default` is the value where no rule has anything to say."""
    extra: dict[str, Any] = {"traits": traits}
    return Field(default, description=description, json_schema_extra=extra, **limits)


def group(factory: Callable[[], "Group"], traits: Trait = Trait.NONE) -> Any:
    """Each of its settings has these traits too."""
    extra: dict[str, Any] = {"traits": traits}
    return Field(default_factory=factory, json_schema_extra=extra)


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    @functools.cache
    def settings(cls) -> dict[str, Setting]:
        """Every setting, by its dotted name."""
        found = {}
        for name, field in cls.model_fields.items():
            extra: Any = field.json_schema_extra
            if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
                for inner, each in field.annotation.settings().items():
                    found[f"{name}.{inner}"] = Setting(each.field, each.traits | extra["traits"])
            else:
                found[name] = Setting(field, extra["traits"])
        return found

    @classmethod
    def named_with(cls, traits: Trait) -> list[str]:
        """The settings that have any of these traits."""
        return [name for name, each in cls.settings().items() if each.traits & traits]

    @classmethod
    def is_text(cls, path: str) -> bool:
        """Whether this dotted name is that of a setting which holds only text, or lies in one."""
        return f"{path}.".startswith(cls._text_prefixes())

    @classmethod
    @functools.cache
    def _text_prefixes(cls) -> tuple[str, ...]:
        settings = cls.settings()
        return tuple(f"{name}." for name in settings if _is_text(settings[name].field.annotation))


def _is_text(annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(isinstance(choice, str) for choice in parts)
    if origin is Annotated:
        return _is_text(parts[0])
    return all(map(_is_text, parts)) if parts else annotation in (str, NoneType)
