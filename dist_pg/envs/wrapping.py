"""Putting wrappers around a simulator of any kind, and looking through them."""

import copy
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.vector import VectorWrapper

from dist_pg.errors import InputError, suggest
from dist_pg.process import secret_values, user_code

Wrappers = Sequence[str | dict[str, Any]]


def wrapped(env: Any, wrappers: Wrappers, library: ModuleType) -> Any:
    """A bare name is that of a wrapper in `library`."""
    for wrapper in wrappers:
        with_options = {wrapper: None} if isinstance(wrapper, str) else wrapper
        for name, options in with_options.items():
            arguments = secret_values.filled_in(options or {})
            env = user_code.load(_path(name, library))(env, **arguments)
    return env


def layers(env: Any) -> Iterator[Any]:
    """The outermost wrapper first, and the environment itself last."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper) or _is_pettingzoos_wrapper(env):
        yield env
        env = env.env
    yield env
    if (base := getattr(env, "unwrapped", env)) is not env:  # behind one of PettingZoo's converters
        yield base


def attribute_names(env: Any) -> set[str]:
    return {name for layer in layers(env) for name in dir(layer)}


def set_on_owner(env: Any, name: str, value: Any) -> None:
    """On the outermost layer that has the attribute, and not on one that only passes it on."""
    owner = next((layer for layer in layers(env) if name in dir(layer)), env)
    setattr(owner, name, copy.deepcopy(value))


def _is_pettingzoos_wrapper(env: Any) -> bool:
    wrappers = sys.modules.get("pettingzoo.utils.wrappers")
    return wrappers is not None and isinstance(env, wrappers.BaseParallelWrapper)


def _path(name: str, library: ModuleType) -> str:
    if ":" in name or "." in name:
        return name
    known = getattr(library, "__all__", [])
    if name not in known:
        hint = suggest(name, known) or " Name your own as module:Class."
        raise InputError(f"Unknown wrapper '{name}' in {library.__name__}.{hint}")
    return f"{library.__name__}:{name}"
