"""Standard error: one live line on a terminal, plain lines elsewhere, and the run's notices."""

import datetime
import logging
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console
from rich.live import Live
from rich.text import Text

from dist_pg.process import secret_values
from dist_pg.progress.meter import Meter

_LIVE_SECONDS = 0.25
_PLAIN_SECONDS = 5.0


class _Stderr:
    """Once nobody reads it, as after `| head` or a closed terminal, the run goes on in silence."""

    def write(self, text: str) -> int:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            _discard_output(sys.stderr.fileno())
        return len(text)

    def flush(self) -> None:
        """`write` has done so."""

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


def _discard_output(descriptor: int) -> None:
    """Also standard output if it leads to the same place, since environments print too."""
    same = [each for each in (1, 2) if os.path.sameopenfile(each, descriptor)]
    with Path(os.devnull).open("w") as nowhere:
        for each in same:
            os.dup2(nowhere.fileno(), each)


_console = Console(
    file=cast(TextIO, _Stderr()), markup=False, highlight=False, emoji=False, soft_wrap=True
)
_logger = logging.getLogger("dist_pg")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            prefix = "warning: " if record.levelno >= logging.WARNING else ""
            _console.print(prefix + secret_values.hidden(record.getMessage()))


class _WithoutSecrets(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return secret_values.hidden(super().format(record))


@contextmanager
def notices() -> Iterator[None]:
    """Show what the package logs."""
    before = _logger.handlers, _logger.level, _logger.propagate
    _logger.handlers, _logger.propagate = [_Notices()], False
    _logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        _logger.handlers, level, _logger.propagate = before
        _logger.setLevel(level)


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append the notices and the plain progress lines to a file as well."""
    with closing(logging.FileHandler(path, encoding="utf-8")) as handler:
        handler.setFormatter(_WithoutSecrets("%(asctime)s  %(message)s", "%Y-%m-%d %H:%M:%S"))
        _logger.addHandler(handler)
        try:
            yield
        finally:
            _logger.removeHandler(handler)


@contextmanager
def progress(meter: Meter) -> Iterator[Callable[[int, int], None]]:
    """Yields the function to call with the step count and its goal after each update."""
    live = Live(console=_console, auto_refresh=False, redirect_stdout=False, transient=True)
    interactive = _console.is_terminal and not _console.is_dumb_terminal
    drawn_at, written_at, latest, written = -math.inf, -math.inf, "", ""

    def show(steps: int, goal: int) -> None:
        nonlocal drawn_at, written_at, latest, written
        latest, now = line(meter, steps, goal), time.monotonic()
        if interactive and now - drawn_at >= _LIVE_SECONDS:
            drawn_at = now
            live.start()
            live.update(Text(latest, no_wrap=True, overflow="ellipsis"), refresh=True)
        if now - written_at >= _PLAIN_SECONDS:
            written_at, written = now, latest
            _logger.log(logging.DEBUG if interactive else logging.INFO, "%s", latest)

    try:
        yield show
    finally:
        live.stop()
        if latest and (interactive or latest != written):
            _logger.info("%s", latest)


def line(meter: Meter, steps: int, goal: int) -> str:
    totals, speed = meter.totals, meter.steps_per_s or math.inf
    seconds_left = min(max(goal - steps, 0) / speed, 1e12)
    episodes = "return -  length -"
    if totals.return_mean is not None:
        episodes = f"return {totals.return_mean:.5g}  length {totals.length_mean:.0f}"
    if "league/rating" in meter.latest:  # A return against itself says nothing.
        episodes = f"rating {meter.latest['league/rating']:.0f}"
    if "evaluation/return" in meter.latest:  # It has none of an earlier task.
        episodes += f"  evaluation {meter.latest['evaluation/return']:.5g}"
    return (
        f"{steps:,}/{goal:,} steps  {episodes}  {speed:,.0f} steps/s  "
        f"lag {meter.latest['lag/mean']:.1f}  ESS {meter.latest['weights/ess']:.2f}  "
        f"{datetime.timedelta(seconds=round(seconds_left))} left"
    )
