"""Calling a method of the user's as if it had not been called: what it changes is put back."""

import functools
import math
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

# Anything larger that has no row for each simulation is a table or a log, and too slow to copy.
_MOST_ITEMS, _MOST_NUMBERS = 1024, 16_384
_PLAIN = frozenset({bool, int, float, str, type(None), type(lambda: None)})

_Saved = tuple[Callable[[], Any] | None, Iterable[Any]]  # how to put it back, and what it holds


@contextmanager
def rewound(owner: object, count: int, *, leave: Iterable[object]) -> Iterator[None]:
    """Everything is restored in place, so that views and other references to it stay right."""
    waiting: list[Any] = [vars(owner)]
    visited, restorers = set(map(id, leave)), []
    for each in type(owner).__mro__:
        waiting += (value for name, value in vars(each).items() if not name.startswith("__"))
    while waiting:
        value = waiting.pop()
        if type(value) not in _PLAIN and id(value) not in visited:
            visited.add(id(value))
            restore, held = _saved(value, count)
            waiting += held
            if restore:
                restorers.append(restore)
    yield
    for restore in restorers:
        restore()


def _saved(value: Any, count: int) -> _Saved:
    if isinstance(value, np.ndarray):
        if not (value.flags.writeable and _is_state(value.shape, count)):
            return None, ()
        held = value.ravel().tolist() if value.dtype == object else ()
        return functools.partial(np.copyto, value, value.copy()), held
    if isinstance(value, dict | list | deque | set | tuple):
        return _saved_container(value) if len(value) <= max(count, _MOST_ITEMS) else (None, ())
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return functools.partial(setattr, bits, "state", bits.state), ()
    if isinstance(value, np.random.RandomState):
        return functools.partial(value.set_state, value.get_state()), ()
    if isinstance(value, random.Random):
        return functools.partial(value.setstate, value.getstate()), ()
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if value.requires_grad or not _is_state(value.shape, count):
            return None, ()
        return functools.partial(value.data.copy_, value.clone()), ()
    return _saved_object(value)


def _is_state(shape: tuple[int, ...], count: int) -> bool:
    return count in shape or math.prod(shape) <= _MOST_NUMBERS


def _saved_container(value: Any) -> _Saved:
    if isinstance(value, tuple):
        return None, value
    content = dict(value) if isinstance(value, dict) else list(value)
    fill = value.update if isinstance(value, dict | set) else value.extend

    def restore() -> None:
        value.clear()
        fill(content)

    return restore, content.values() if isinstance(content, dict) else content


def _saved_object(value: Any) -> _Saved:
    kind = type(value)
    # Modules, classes, loggers, files and locks are not the task's own.
    is_pythons = str(kind.__module__).partition(".")[0] in sys.stdlib_module_names
    if is_pythons and kind is not SimpleNamespace:
        return None, ()
    slots = {}
    for name in (name for each in kind.__mro__ for name in getattr(each, "__slots__", ())):
        with suppress(AttributeError):
            if not name.startswith("__"):
                slots[name] = getattr(value, name)

    def restore() -> None:
        for name, content in slots.items():
            object.__setattr__(value, name, content)

    return restore, [getattr(value, "__dict__", None), *slots.values()]
