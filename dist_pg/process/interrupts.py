"""Ctrl-C, SIGTERM and a closed terminal as one `KeyboardInterrupt`, and ways past what hangs."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from dist_pg.errors import summary

CLOSE_SECONDS = 10.0
GRACE_SECONDS = 10.0
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]

_held_since: list[float] = []

log = logging.getLogger(__name__)


@contextmanager
def raising() -> Iterator[None]:
    """Within this, the other signals are a Ctrl-C."""
    with _handled_by(signal.default_int_handler, _stopping_signals()):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Hold the signals until the block ends, and undo any handler that the block installs."""
    held_before = len(_held_since)

    def note(number: int, frame: FrameType | None) -> None:
        _held_since.append(time.monotonic())

    try:
        with _handled_by(note, _stopping_signals()):
            yield
    finally:
        if _is_main_thread() and _held_since[held_before:]:
            del _held_since[held_before:]
            raise KeyboardInterrupt


def seconds_held() -> float:
    """For how long `deferred` has been holding a signal. A wait within it may give up by this."""
    return time.monotonic() - _held_since[0] if _held_since and _is_main_thread() else 0.0


def exit_after_a_second_ctrl_c() -> None:
    """For a command, which owns its process. Python runs no handler while it is stuck in C."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)

    def watch() -> None:
        presses = 0
        while presses < 2:
            presses += os.read(reading, 64).count(signal.SIGINT)
        time.sleep(GRACE_SECONDS)
        try:
            os.write(
                2, b"error: The run did not stop, so it was ended. Its last checkpoint stands.\n"
            )
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="ctrl-c", daemon=True).start()


def close_quietly(close: Callable[[], None]) -> None:
    """A simulator that fails or hangs as it closes must not spoil the work that is done."""

    def give_up(number: int, frame: FrameType | None) -> None:
        raise TimeoutError(f"no answer in {CLOSE_SECONDS:g} s")

    # By a signal, since a simulator may have to be closed in the thread that built it.
    has_timer = hasattr(signal, "setitimer") and _is_main_thread()
    is_free = has_timer and not signal.getitimer(signal.ITIMER_REAL)[0]
    try:
        with _handled_by(give_up, [signal.SIGALRM] if is_free else []):
            try:
                if is_free:
                    signal.setitimer(signal.ITIMER_REAL, CLOSE_SECONDS)
                close()
            finally:
                if is_free:
                    signal.setitimer(signal.ITIMER_REAL, 0)
    except Exception as error:
        log.warning("The environment did not close: %s", summary(error))


def _stopping_signals() -> list[signal.Signals]:
    """Under `nohup` a closed terminal is meant to change nothing."""
    return [
        number
        for number in _SIGNALS
        if not (number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN)
    ]


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handled_by(
    handler: Callable[[int, FrameType | None], object], numbers: Sequence[signal.Signals]
) -> Iterator[None]:
    # Python lets only the main thread handle signals.
    before = {number: signal.signal(number, handler) for number in numbers if _is_main_thread()}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)
