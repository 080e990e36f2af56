"""Looking up from the work: at `stop` and `scale`, which come as files, and at who has waited."""

import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path

from dist_pg.errors import InputError, TrainingError
from dist_pg.progress.waiting import Waiting
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking.tracker import Tracker
from dist_pg.trainer.reporter import Reporter
from dist_pg.trainer.run_state import RunState
from dist_pg.trainer.steering import Steering

TICK_SECONDS = 0.5
STEERING_SECONDS = 5.0

log = logging.getLogger(__name__)


class Watch:
    is_training = True  # What is waited for afterwards says so itself.

    def __init__(
        self,
        state: RunState,
        folder: RunFolder,
        tracker: Tracker,
        steering: Steering,
        reporter: Reporter,
    ) -> None:
        self._state, self._folder, self._tracker = state, folder, tracker
        self._steering, self._reporter = steering, reporter
        self._ticked_at = self._steered_at = -math.inf
        self._current_folder = Path.cwd()
        self._waiting, self._version = Waiting(self._awaited), state.learner.version

    def tick(self) -> None:
        """Call often: after each update, and while waiting for workers or learners."""
        self._follow_current_folder()
        now, state = time.monotonic(), self._state
        if now - self._ticked_at < TICK_SECONDS:
            return
        self._ticked_at = now
        if self._version != state.learner.version:
            self._version = state.learner.version
            self._waiting.end()
        self._waiting.say()
        if self._tracker.superseded:
            raise TrainingError("A later attempt has taken this run over, so this one stops.")
        if self._folder.take_request("stop"):
            raise KeyboardInterrupt
        if state.pool and (wanted := self._folder.take_request("scale")):
            self._reporter.count_scale_request()
            try:
                self._steering.change({"workers": wanted})
            except InputError as error:
                log.warning("The run cannot scale as it was asked to: %s", error)
        if now - self._steered_at >= STEERING_SECONDS and (shares := state.meter.take_waiting()):
            self._steered_at = now
            self._steering.follow(*shares)
        self._reporter.report("RUNNING")

    def _awaited(self) -> str | None:
        pool = self._state.pool
        return pool.awaited() if pool and self.is_training else None

    def _follow_current_folder(self) -> None:
        """Nodes that share a disk each replace a job's folder as they join it."""
        try:
            Path.cwd()
        except FileNotFoundError:
            with suppress(FileNotFoundError):  # It is still being unpacked.
                os.chdir(self._current_folder)
