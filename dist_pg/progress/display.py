"""Standard error: one live line on a terminal, plain lines elsewhere, and the run's notices."""

import datetime
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dist_pg.progress.meter import Meter

_LIVE_SECONDS = 0.25
_PLAIN_SECONDS = 5.0

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        _console.print(prefix + record.getMessage())


@contextmanager
def notices() -> Iterator[None]:
    """Show what the package logs."""
    logger, handler = logging.getLogger("dist_pg"), _Notices()
    before = logger.handlers, logger.level, logger.propagate
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


@contextmanager
def progress(meter: Meter, goal: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to call with the step count after each update."""
    live = Live(console=_console, auto_refresh=False, redirect_stdout=False, transient=True)
    interactive = _console.is_terminal and not _console.is_dumb_terminal
    shown_at, unshown = -math.inf, ""

    def show(steps: int) -> None:
        nonlocal shown_at, unshown
        unshown = line(meter, steps, goal)
        if time.monotonic() - shown_at < (_LIVE_SECONDS if interactive else _PLAIN_SECONDS):
            return
        shown_at = time.monotonic()
        if interactive:
            live.start()
            live.update(Text(unshown, no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            _console.print(unshown)
            unshown = ""

    try:
        yield show
    finally:
        live.stop()
        if unshown:
            _console.print(unshown)


def line(meter: Meter, steps: int, goal: int) -> str:
    gain, speed = meter.totals.return_mean, meter.steps_per_s or math.inf
    left = datetime.timedelta(seconds=round(min(max(goal - steps, 0) / speed, 1e12)))
    return (
        f"{steps:,}/{goal:,} steps  return {'-' if gain is None else f'{gain:.5g}'}  "
        f"{speed:,.0f} steps/s  lag {meter.latest['lag/mean']:.1f}  "
        f"ESS {meter.latest['weights/ess']:.2f}  {left} left"
    )
