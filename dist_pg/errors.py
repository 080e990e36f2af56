"""The failures that dist_pg explains to its user in one message."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

E = TypeVar("E", bound=BaseException)


class InputError(ValueError):
    """A wrong id, setting, file or folder. The command line exits with status 2."""


class TrainingError(RuntimeError):
    """A run cannot go on, for a reason that the message gives. Exit status 1."""


class LearnerLost(TrainingError):
    """A learner's process or node is gone."""


class EnvironmentExited(TrainingError):
    """It called `sys.exit`. On a worker that is a crash like any other."""


def with_result(error: E, result: object) -> E:
    """Attach what was done before the failure, as `error.result`."""
    vars(error)["result"] = result
    return error


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence naming the valid name nearest to `name`, or "" if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def summary(error: BaseException) -> str:
    # Gymnasium appends the whole spec and all arguments to a constructor's TypeError.
    text = str(error).split(" was raised from the environment creator")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:300]}"


@contextmanager
def in_user_code() -> Iterator[None]:
    """Marks whatever is raised within, so that the command line shows its whole traceback."""
    try:
        yield
    except Exception as error:
        mark_as_users(error)
        raise


@contextmanager
def exits_as_failures() -> Iterator[None]:
    """`sys.exit(0)` in the user's code would otherwise pass for success, with the work undone."""
    try:
        yield
    except SystemExit as exit_:
        place = traceback.extract_tb(exit_.__traceback__)[-1]
        raise TrainingError(
            f"{place.name} called sys.exit({exit_.code!r}) at {place.filename}:{place.lineno}. "
            "To end a run early, a callback calls run.stop()."
        ) from exit_


def mark_as_users(error: E) -> E:
    vars(error)["in_user_code"] = True
    return error


def is_from_user_code(error: BaseException) -> bool:
    return hasattr(error, "in_user_code")
