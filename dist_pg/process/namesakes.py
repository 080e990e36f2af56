"""Importing the user's code from one place, though other modules have the same names."""

import importlib.util
import pkgutil
import sys
import threading
from pathlib import Path
from typing import Any

from dist_pg.process import user_code

_lock = threading.RLock()


def is_found_in(name: str, folder: Path) -> bool:
    """Whether a plain import takes the module in `name` from this folder."""
    try:
        spec = importlib.util.find_spec(user_code.top_module(name))
    except ValueError:  # A module that a program has made by hand has no spec.
        return False
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(Path(place).resolve().parent == folder.resolve() for place in places)


def load_apart(name: str, root: Path) -> Any:
    """As `user_code.load`, from a folder or a zip file. The program's modules stay as they are."""
    entry = str(root.resolve())
    with _lock, user_code.importing_from([]):
        offered = {module.name for module in pkgutil.iter_modules([entry])}
        tops = {user_code.top_module(name), *filter(_may_be_replaced, offered)}
        set_aside = _take_out(tops)
        sys.path.insert(0, entry)
        try:
            return user_code.load(name)
        finally:
            sys.path.remove(entry)
            _take_out(tops)
            sys.modules.update(set_aside)


def _may_be_replaced(top: str) -> bool:
    if top in ("__main__", "dist_pg"):
        return False
    file = getattr(sys.modules.get(top), "__file__", None)
    return top not in sys.modules or bool(file and not user_code.is_installed(Path(file)))


def _take_out(tops: set[str]) -> dict[str, Any]:
    names = [name for name in list(sys.modules) if user_code.top_module(name) in tops]
    return {name: sys.modules.pop(name) for name in names}
