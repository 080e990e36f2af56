"""Building a simulator outside the driver, which may lack its GPU or room for a second one."""

import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from dist_pg.config import Config
from dist_pg.envs.task import Recipe
from dist_pg.errors import InputError, TrainingError, is_from_user_code
from dist_pg.process import child_process

T = TypeVar("T")
# It calls a function where one of the config's workers could be. The folders hold the user's code.
Runner = Callable[[Callable[[], Any], Config, Sequence[str]], Any]

_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


def is_only_for_workers(recipe: Recipe, config: Config) -> bool:
    """Only a call would tell what a function with `num_envs` makes, so all of those count."""
    if not config.workers:
        return False
    is_own = not config.env.startswith("envpool:")
    return bool(config.cluster.gpus_per_worker or (is_own and recipe.takes("num_envs")))


@contextmanager
def building_with(runner: Runner | None) -> Iterator[None]:
    """In place of a child process on this machine."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def call(config: Config, recipe: Recipe, work: Callable[[], T]) -> T:
    """`work` builds the recipe's simulator: here, unless that is only for workers."""
    if not is_only_for_workers(recipe, config):
        return work()
    if runner := _runner.get():
        return _raising(runner(functools.partial(_catching, work), config, recipe.folders))
    with recipe.building():
        return in_a_child(work, config)


def in_a_child(work: Callable[[], T], config: Config) -> T:
    limit: dict[str, Any] = {"timeout": config.sampling.timeout, "setting": "sampling.timeout"}
    limit["since_progress"] = True
    try:
        return _raising(child_process.call(functools.partial(_catching, work), **limit))
    except TrainingError as error:
        advice = " Put it into a module, or set workers to 0."
        is_unsent = isinstance(error, child_process.CannotBeSent)
        raise InputError(
            f"{config.env} fails in a process of its own: {error}.{advice * is_unsent}"
        ) from None


def _catching(work: Callable[[], T]) -> T | InputError:
    try:
        return work()
    except InputError as error:
        if is_from_user_code(error) and error.__cause__:  # A traceback cannot be pickled.
            error.add_note("".join(traceback.format_exception(error.__cause__)))
        return error


def _raising(answer: T | InputError) -> T:
    if isinstance(answer, InputError):
        raise answer
    return answer
