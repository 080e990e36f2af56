"""Putting wrappers around a simulator of any kind, and looking through them."""

import copy
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorWrapper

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


def chains(made: Any, *, builds_remote: bool = False) -> Iterator[list[Any]]:
    """Like `layers`, but on through any holder: one list for each environment within `made`.

    For those that live in other processes, `builds_remote` builds one here, and closes it.
    """
    chain = [made]
    while (inner := _held_by(chain[-1])) is not None and not any(inner is x for x in chain):
        chain.append(inner)
    within = vars(chain[-1]).get("envs")
    if builds_remote and isinstance(chain[-1], AsyncVectorEnv):
        with chain[-1].env_fns[0]() as sample:
            within = [sample]
    members = list(filter(_can_step, within)) if isinstance(within, list | tuple) else []
    for member in members:
        yield from (chain + rest for rest in chains(member))
    if not members:
        yield chain


def _held_by(layer: Any) -> Any:
    return next(filter(_can_step, map(vars(layer).get, ("env", "venv", "aec_env"))), None)


def _can_step(value: Any) -> bool:
    return hasattr(value, "step") and hasattr(value, "__dict__")


def attribute_names(env: Any) -> set[str]:
    return {name for layer in layers(env) for name in dir(layer)}


def time_limits(env: Any) -> list[int | None]:
    return [
        layer.spec.max_episode_steps
        for layer in layers(env)
        if isinstance(layer, gymnasium.wrappers.TimeLimit) and layer.spec
    ]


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
