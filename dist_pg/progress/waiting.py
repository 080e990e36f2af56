"""Saying what a run waits for: after a while, and then ever more rarely."""

import logging
import time
from collections.abc import Callable

FIRST_SECONDS = 15.0

log = logging.getLogger(__name__)


class Waiting:
    def __init__(self, awaited: Callable[[], str | None]) -> None:
        self._awaited, self._patience = awaited, FIRST_SECONDS
        self._since = time.monotonic()

    def say(self) -> None:
        """Call it often while waiting."""
        waited = time.monotonic() - self._since
        if waited >= self._patience and (awaited := self._awaited()):
            self._patience = 2 * waited
            log.info("Waiting for %s, since %.0f s.", awaited, waited)

    def end(self) -> None:
        """The next wait is mentioned only if it is longer, since a slow run always waits."""
        self._since = time.monotonic()
