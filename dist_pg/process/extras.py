"""Packages that only some commands need."""

import importlib.util
import sys

from dist_pg.errors import InputError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not _is_installed(name)]:
        raise InputError(
            f"This needs {', '.join(missing)}. In dist_pg's checkout: pip install '.[{extra}]'"
        )


def _is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return importlib.util.find_spec(module) is not None
