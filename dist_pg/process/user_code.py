"""The user's own classes and functions. A setting holds one by name, as `module:attribute`.

An object that no other process could import, such as a lambda or a class in a notebook, is held
in this process under a name that is made for it. It travels with that name to a run's workers.
"""

import importlib
import inspect
import pkgutil
import secrets
import site
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dist_pg.errors import InputError, summary

_SCRIPT = "__main__"
_UNNAMED = "<unnamed>"

_held: dict[str, Any] = {}


class _HeldName(str):
    """Pickling this name takes its object along, and unpickling holds the object there too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _hold, (str(self), _held[self])

    def __deepcopy__(self, memo: object) -> "_HeldName":
        return self


class DriverFunction(str):
    """A function's name, with the function beside it. A pickle of it is the name alone.

    It is for callbacks, which no worker needs and which may hold what cannot be pickled.
    """

    function: Callable[..., Any]

    def __new__(cls, function: Callable[..., Any], path: str | None = None) -> "DriverFunction":
        name = super().__new__(cls, path or _path_in_module(function) or _unnamed(function))
        name.function = function
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def name_of(code: Any) -> str:
    """The name that `load` finds a class or a function by. A name stays as it is."""
    if isinstance(code, str):
        in_script = code.startswith(f"{_SCRIPT}:") and _found_at(*code.split(":", 1))
        if code not in _held and in_script:  # A run of this script before has stored the name.
            return _hold(code, in_script)
        return _HeldName(code) if code in _held else code
    if name := _import_path(code):
        return name
    if name := _path_in_module(code):
        return _hold(name, code)
    for name, held in _held.items():
        if held is code:
            return _HeldName(name)
    # The random ending keeps a stored run from finding another process's lambda.
    return _hold(f"{_unnamed(code)}-{secrets.token_hex(4)}", code)


def is_importable(name: str) -> bool:
    return not name.startswith((f"{_SCRIPT}:", f"{_UNNAMED}:"))


def load(name: str) -> Any:
    if isinstance(name, DriverFunction):
        return name.function
    if name in _held:
        return _held[name]
    try:
        with importing_from([]):
            return pkgutil.resolve_name(name)
    except Exception as error:
        if not is_importable(name):
            raise InputError(
                f"'{name}' exists only in the program that made this run. Name it again where it "
                "stands in the settings, as in `dist-pg resume RUN --set env=module:Name`."
            ) from None
        raise InputError(f"Cannot import '{name}': {summary(error)}") from error


def load_function(name: str, setting: str) -> Any:
    if not callable(function := load(name)):
        raise InputError(f"{setting} should be a function, but '{name}' cannot be called.")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise InputError(f"{setting} cannot yield or be async, as '{name}' does: it would not run.")
    return function


def add_to_path(folders: Sequence[str]) -> None:
    full = dict.fromkeys(str(Path(folder).absolute()) for folder in folders)
    sys.path.extend(folder for folder in full if folder not in sys.path)
    importlib.invalidate_caches()


@contextmanager
def importing_from(folders: Sequence[str]) -> Iterator[None]:
    """Make the user's modules importable, and leave no `__pycache__` beside them."""
    add_to_path(folders)
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def attribute_at(owner: Any, path: str) -> Any:
    """What a dotted path leads to, or None."""
    for part in path.split("."):
        owner = getattr(owner, part, None)
    return owner


def top_module(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def folder_of(name: str, folders: Sequence[str]) -> Path | None:
    """Which of the user's folders holds the module in `name`; None if it is installed."""
    if top := top_module(name):
        for folder in map(Path, folders):
            if (folder / top).is_dir() or (folder / f"{top}.py").is_file():
                return folder
    return None


def source_folders(names: Iterable[str]) -> list[Path]:
    """Where this program has imported the named code from, unless that is an installation."""
    folders = []
    for name in filter(is_importable, names):
        if file := getattr(sys.modules.get(top_module(name)), "__file__", None):
            module = Path(file).parent if Path(file).stem == "__init__" else Path(file)
            if not is_installed(module):
                folders.append(module.parent.resolve())
    return folders


def has_raised(error: BaseException) -> bool:
    """Whether it has come through code that is neither installed nor dist_pg's own."""
    cause = error.__cause__ or error.__context__
    files = (Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__))
    outside = (file for file in files if not file.is_relative_to(Path(__file__).parents[1]))
    is_users = any(file.is_file() and not is_installed(file) for file in outside)
    return is_users or (cause is not None and has_raised(cause))


def is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, (sys.prefix, sys.base_prefix, site.getuserbase())))


def _path_in_module(code: Any) -> str | None:
    module, path = getattr(code, "__module__", None) or "", getattr(code, "__qualname__", "")
    return f"{module}:{path}" if _found_at(module, path) is code else None


def _found_at(module: str, path: str) -> Any:
    return attribute_at(sys.modules.get(module), path)


def _hold(name: str, code: Any) -> _HeldName:
    _held[name] = code
    return _HeldName(name)


def _import_path(code: Any) -> str | None:
    """The name by which another program could import `code`, if there is one."""
    name = _path_in_module(code)
    return name if name and is_importable(name) else None


def _unnamed(code: Any) -> str:
    """What a stored run says of code that has no import path."""
    return f"{_UNNAMED}:{getattr(code, '__name__', type(code).__name__)}"
