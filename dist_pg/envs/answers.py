"""The one place where a single environment is called, and what it answers is checked.

A fault becomes one line that names the fix. Any other exception keeps the user's own traceback.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from dist_pg.envs.protocol import SEEDS
from dist_pg.errors import EnvironmentExited, InputError, mark_as_users

_RESET = "reset(self, *, seed=None, options=None) returns (observation, info)"
_STEP = "step returns (observation, reward, terminated, truncated, info)"
_OLD_API = f"The environment has old Gym's interface. In Gymnasium's, {_RESET}, and {_STEP}."
# What Gymnasium's wrappers raise on meeting that interface.
_OLD_API_SIGNS = re.compile(
    r"values to unpack \(expected [25]|cannot unpack|unexpected keyword argument '(seed|options)'"
)
_OWN_FOLDERS = Path(gymnasium.__file__).parent, Path(__file__).parent


def reset(env: gymnasium.Env, seed: int | None = None) -> tuple[Any, dict[Any, Any]]:
    try:
        answer = env.reset(seed=seed and seed % SEEDS)
    except (Exception, SystemExit) as error:
        raise _explained(error)  # noqa: B904
    if not (isinstance(answer, tuple | list) and len(answer) == 2):
        raise InputError(_OLD_API)
    if not isinstance(answer[1], dict | None):  # It is a bare observation of two parts.
        raise InputError(_OLD_API)
    return answer[0], answer[1] or {}


def step(env: gymnasium.Env, action: Any) -> tuple[Any, float, bool, bool, dict[Any, Any]]:
    try:
        answer = env.step(action)
    except (Exception, SystemExit) as error:
        raise _explained(error)  # noqa: B904
    if not (isinstance(answer, tuple | list) and len(answer) == 5):
        raise InputError(_OLD_API if answer else f"The environment returned {answer}, but {_STEP}.")
    observation, reward, terminated, truncated, info = answer
    if not isinstance(reward, float):
        reward = one_number(reward, "reward")
    if type(terminated) is not bool or type(truncated) is not bool:
        terminated, truncated = _flag(terminated, "terminated"), _flag(truncated, "truncated")
    return observation, reward, terminated, truncated, info


@contextmanager
def from_a_simulator() -> Iterator[None]:
    """Unmarked, its `sys.exit(0)` would look like success, and its `OSError` like dist_pg's."""
    try:
        yield
    except (OSError, SystemExit) as error:
        raise _explained(error)  # noqa: B904


def one_number(value: Any, name: str) -> float:
    """From a number, or a list, an array or a tensor that holds one."""
    try:
        (inner,) = value if isinstance(value, list | tuple) else [value]
        return float(inner.item() if hasattr(inner, "item") else inner)
    except (TypeError, ValueError, RuntimeError):
        shown = " ".join(repr(value).split())[:80]
        raise InputError(f"The environment's {name} is {shown}. Return one number.") from None


def _flag(value: Any, name: str) -> bool:
    return value is not None and bool(one_number(value, name))


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, SystemExit):
        return EnvironmentExited(f"The environment called sys.exit({error.code!r}).")
    place = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_in_a_wrapper = any(map(place.is_relative_to, _OWN_FOLDERS))
    if is_in_a_wrapper and _OLD_API_SIGNS.search(str(error)):
        return InputError(_OLD_API)
    return error if is_in_a_wrapper and isinstance(error, InputError) else mark_as_users(error)
