"""Writing a live run down: its rows of metrics and its checkpoints."""

import dataclasses
import time
from typing import Any

from dist_pg.progress import advice
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.trainer import machine
from dist_pg.trainer.callbacks import Callbacks
from dist_pg.trainer.run_state import RunState


class MetricsSaver:
    def __init__(self, state: RunState, folder: RunFolder) -> None:
        self._state, self._folder, self._alarms = state, folder, advice.Alarms(state.config)
        self._saved_steps = -1

    def save_if_due(self) -> None:
        """On a grid, so that steps which are taken again get their rows at the same places."""
        every = self._state.config.run.log_every
        if self._state.learner.env_steps // every > self._saved_steps // every:
            self.save()

    def save(self) -> None:
        meter = self._state.meter
        if row := meter.take_row():
            self._saved_steps, system = self._state.learner.env_steps, machine.system_metrics()
            self._folder.append_metrics(self._saved_steps, row | system)
            meter.latest |= system
            self._alarms.look_at(row)

    def save_before_a_change(self) -> None:
        """So that no row has both tasks in it."""
        if self._state.meter.has_settled_task:
            self.save()

    def go_back_to(self, env_steps: int) -> None:
        self._saved_steps = env_steps


class CheckpointSaver:
    newest: Checkpoint  # An attempt saves before anything else.

    def __init__(
        self,
        state: RunState,
        folder: RunFolder,
        callbacks: Callbacks,
        resumes: list[dict[str, Any]],
    ) -> None:
        self._state, self._folder, self._callbacks = state, folder, callbacks
        self._resumes, self._saved_at = resumes, time.monotonic()

    def current(self) -> Checkpoint | None:
        """None if the learner has failed in the middle of an update."""
        state = self._state
        if not (learned := state.learner.state()):
            return None
        task, totals = state.assignment.task, dataclasses.replace(state.meter.totals)
        return Checkpoint(
            state.config,
            task.spaces,
            learned,
            totals,
            self._callbacks.saved,
            self._resumes,
            named_policies=task.named_policies,
            borrowed=state.assignment.borrowed,
            league=state.league,
        )

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self._state.config.run.checkpoint_every:
            self.save()

    def save(self) -> None:
        try:
            self._callbacks.prepare_saving()
        finally:  # The weights are saved even if the user's state is refused.
            if checkpoint := self.current():
                checkpoints.save(checkpoint, self._folder)
                self.newest = checkpoint
            self._saved_at = time.monotonic()
