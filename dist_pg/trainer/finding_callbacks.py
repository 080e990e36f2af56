"""From the names of a run's callbacks to the functions, and what tells two closures apart."""

import hashlib
import secrets
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle

from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.process import user_code


def load_callbacks(config: Config) -> list[Callable[[Any], object]]:
    for name in config.callbacks:
        is_given = isinstance(name, user_code.DriverFunction)
        if not (is_given or user_code.is_importable(name) or _is_in_this_script(name)):
            raise InputError(
                f"The callback {name.rpartition(':')[2]} exists only in the program that made this "
                "run. Give it again with callbacks=[...], or go on without it with callbacks=[]."
            )
    return [user_code.load_function(name, "A callback") for name in config.callbacks]


def fingerprints(config: Config) -> list[str]:
    """Of the code and the captured values of each given callback that has no import path."""
    given = (name for name in config.callbacks if isinstance(name, user_code.DriverFunction))
    return [_fingerprint(name.function) for name in given if not user_code.is_importable(name)]


def _fingerprint(function: Callable[..., Any]) -> str:
    try:
        return hashlib.sha256(cloudpickle.dumps(function)).hexdigest()[:8]
    except Exception:  # What cannot be looked into is like no other.
        return secrets.token_hex(4)


def _is_in_this_script(name: str) -> bool:
    module, _, path = name.partition(":")
    found = user_code.attribute_at(sys.modules.get(module), path)
    return getattr(found, "__module__", None) == module
