"""A call of the Python interface leaves its caller's process as it found it.

Samplers seed the global generators, and Ray and MLflow are configured through environment
variables and loggers.
"""

import logging
import os
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

_lock = threading.Lock()
_calls_in_progress = 0
_after_last_call = ExitStack()
# With the process that they are for: a fork would repeat them, and a thread would disturb them.
_seeds: ContextVar[tuple[int, random.Random] | None] = ContextVar("seeds", default=None)


@contextmanager
def preserved() -> Iterator[None]:
    """Calls in several threads share the variables and the loggers, so the last one restores."""
    global _calls_in_progress
    with _lock:
        if not _calls_in_progress:
            _after_last_call.enter_context(_variables_preserved())
            _after_last_call.enter_context(_loggers_preserved())
        _calls_in_progress += 1
    try:
        with _generators_preserved():
            yield
    finally:
        with _lock:
            _calls_in_progress -= 1
            if not _calls_in_progress:
                _after_last_call.close()


def seed_global_generators(seed: int) -> None:
    """Many environments draw from Python's or NumPy's generator instead of their own."""
    import numpy  # late, since `--help` does without it

    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    _seeds.set((os.getpid(), random.Random(f"apart from the global one: {seed}")))


def new_seed() -> int:
    """Another at each call. They follow from `seed_global_generators`, where that was called."""
    seeds = _seeds.get()
    source = seeds[1] if seeds and seeds[0] == os.getpid() else random.SystemRandom()
    return source.getrandbits(63)


@contextmanager
def _generators_preserved() -> Iterator[None]:
    """A library that the caller has not imported has no generator of the caller's."""
    with ExitStack() as stack:
        stack.callback(_seeds.set, _seeds.get())
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices=gpus))
        yield


@contextmanager
def _variables_preserved() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _loggers_preserved() -> Iterator[None]:
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    before = [
        (logger, list(logger.handlers), logger.level, logger.propagate, logger.disabled)
        for logger in known
        if isinstance(logger, logging.Logger)
    ]
    try:
        yield
    finally:
        for logger, handlers, level, propagate, disabled in before:
            logger.handlers, logger.propagate, logger.disabled = handlers, propagate, disabled
            if logger.level != level:
                logger.setLevel(level)
