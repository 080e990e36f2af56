"""Learners in other processes: on a GPU node that is not the driver's, or several in parallel.

The driver tells them when to gather and when to update, and gets only receipts and metrics.
"""

import dataclasses
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, remove_placement_group

from dist_pg.config import Config
from dist_pg.distributed import placement
from dist_pg.distributed.crew import CLOSE_SECONDS
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.placement import Place
from dist_pg.distributed.rank import Blueprint, News, Notices, RemoteLearner
from dist_pg.distributed.ranks_workers import RanksWorkers
from dist_pg.errors import InputError, LearnerLost, TrainingError, is_from_user_code
from dist_pg.experience.snapshot import Opponent, Snapshot
from dist_pg.learning.interface import BaseLearner, LearnerState
from dist_pg.process import interrupts
from dist_pg.process.ranks import Ranks
from dist_pg.progress.receipt import Receipt

_POLL_SECONDS = 0.5
_POLLS_BEFORE_NOTICE = 40
_LEAST_STOP_SECONDS = 5.0
_PATIENCE_SECONDS = 0.1  # with a rank that lacks steps, before the others may make up for it

log = logging.getLogger(__name__)


class LearnerGroup(BaseLearner):
    def __init__(self, config: Config, blueprint: Blueprint, hiring: Hiring, place: Place) -> None:
        self.config = self._sent_config = config
        self.workers = RanksWorkers(config, is_embedded=hiring.connection.embedded)
        self._blueprint, self._folders = ray.put(blueprint), blueprint.module_folders
        self._hiring, self._place = hiring, place
        self._handles: list[Any] = []
        self._reserved: PlacementGroup | None = None
        self._slowest_update = 0.0

    def start_from(self, state: LearnerState, while_waiting: Callable[[], None]) -> None:
        """Learners come first: two runs, one with the GPU and one with the CPUs, would deadlock."""
        self._kill()
        self.env_steps, self.version = state.env_steps, state.version
        self._while_waiting = while_waiting
        options, self._reserved = placement.reserve(self.config, self._place)
        remote_class = ray.remote(RemoteLearner)
        self._handles = [
            remote_class.options(enable_task_events=False, **x).remote() for x in options
        ]
        try:
            self._await_room()
            spares_gpu = self._start(state)
            if spares_gpu and self._place.gpus:  # Another run may be waiting for it.
                self._place = Place(gpus=0)
                return self.start_from(state, while_waiting)
            self._hire()
        except BaseException:
            self._kill()
            raise

    def gather(self, opponent: Opponent | None) -> Iterator[Receipt]:
        """A rank that has its part takes what else has come, so none waits long for a slow one."""
        wanted, gathered = self.config.fresh_steps, [0] * len(self._handles)
        begins_a_round = True
        while (missing := wanted - sum(gathered)) > 0:
            self._while_waiting()
            news, dues = self._news(), self.workers.due(wanted, gathered)
            if begins_a_round:
                news, begins_a_round = news._replace(begins_a_round=True, opponent=opponent), False
            with interrupts.deferred():
                answers = self._ask(
                    [
                        rank.gather.remote(news, due or missing, _PATIENCE_SECONDS if due else 0)
                        for rank, due in zip(self._handles, dues, strict=True)
                    ]
                )
            self.workers.follow([staffing for _, staffing, _ in answers])
            for rank, (receipts, _, notices) in enumerate(answers):
                _show(notices)
                gathered[rank] += sum(each.steps for each in receipts if each.is_accepted)
                yield from receipts

    def update(self) -> dict[str, float]:
        news, began = self._news(), time.monotonic()
        try:
            answers = self._ask([rank.update.remote(news) for rank in self._handles])
        except (TrainingError, InputError):
            if len(self._handles) > 1:  # The others would wait for the one that has failed.
                self._kill()
            raise
        _show([notice for _, _, notices in answers for notice in notices])
        self._slowest_update = max(self._slowest_update, time.monotonic() - began)
        metrics, self.env_steps, _ = answers[0]
        self.version += bool(metrics)
        return metrics

    def snapshot(self) -> Snapshot:
        with interrupts.deferred():
            return self._ask([self._handles[0].snapshot.remote()])[0]

    def state(self) -> LearnerState | None:
        try:
            return self._ask([self._handles[0].state.remote()])[0] if self._handles else None
        except LearnerLost:
            return None

    def close(self) -> None:
        """Give the workers' environments a moment to close."""
        if closing := [rank.close.remote() for rank in self._handles]:
            ray.wait(closing, num_returns=len(closing), timeout=2 * CLOSE_SECONDS)
        self._kill()

    def _kill(self) -> None:
        while self._handles:
            ray.kill(self._handles.pop())
        if self._reserved:
            remove_placement_group(self._reserved)
        self._reserved = None
        self.workers.start_anew()

    def _await_room(self) -> None:
        polls, began = itertools.count(), time.monotonic()

        def poll() -> None:
            if next(polls) == _POLLS_BEFORE_NOTICE:
                log.warning("The learner waits for a node that is not spot, or for a free GPU.")
            if time.monotonic() - began > self.config.learner.timeout and self._place.gpus:
                placement.require_gpus_exist(self.config)
            self._while_waiting()

        _all_of([rank.placed.remote(self._folders) for rank in self._handles], poll)

    def _start(self, state: LearnerState) -> bool:
        """Returns whether a trial has found the GPU to be of no use."""
        self._sent_config, count = self.config, len(self._handles)
        shared = ray.put(self.config), self._blueprint, ray.put(state)
        rendezvous = self._ask([self._handles[0].listen.remote(count)])[0] if count > 1 else None
        ranked = enumerate(self._handles)
        starts = [rank.start.remote(*shared, Ranks(own, count), rendezvous) for own, rank in ranked]
        self.device_type, spares_gpu, notices = self._ask(starts)[0]
        _show(notices)
        return spares_gpu

    def _hire(self) -> None:
        pools, first_number = len(self._handles), self.workers.first_number
        hiring = dataclasses.replace(self._hiring, pools=pools, first_number=first_number)
        self._ask(
            [
                rank.hire.remote(
                    dataclasses.replace(hiring, pool=own), shares_its_seat=self._place.is_a_workers
                )
                for own, rank in enumerate(self._handles)
            ]
        )

    def _news(self) -> News:
        """The user's objects are in the config, and travel only once."""
        sent, self._sent_config = self._sent_config, self.config
        changes = None if sent is self.config else self.config.changes_since(sent)
        return News(changes, self.workers.take_unsent())

    def _ask(self, answers: list[ray.ObjectRef]) -> list[Any]:
        timeout, began = self.config.learner.timeout, time.monotonic()

        def poll() -> None:
            if time.monotonic() - began > timeout:
                raise LearnerLost(f"No answer in {timeout:g} s; if normal, raise learner.timeout.")
            # A stop waits for an update, but not for one that hangs.
            if interrupts.seconds_held() > _LEAST_STOP_SECONDS + 2 * self._slowest_update:
                raise KeyboardInterrupt

        try:
            return _all_of(answers, poll)
        except (LearnerLost, KeyboardInterrupt):
            self._kill()
            raise


def _show(notices: Notices) -> None:
    """What several ranks say alike is shown once."""
    for level, text in dict.fromkeys(notices):
        log.log(level, "%s", text)


def _all_of(answers: list[ray.ObjectRef], while_waiting: Callable[[], None]) -> list[Any]:
    """It raises at the first failure, since a dead learner may leave the rest stuck."""
    try:
        pending = answers
        while pending:
            done, pending = ray.wait(pending, timeout=_POLL_SECONDS)
            ray.get(done)
            if pending:
                while_waiting()
        return ray.get(answers)
    except RayError as error:
        if isinstance(error, RayTaskError) and is_from_user_code(error.cause):
            raise TrainingError(f"Your code failed in the learner. {error}") from None
        if isinstance(error, RayTaskError) and isinstance(error.cause, TrainingError | InputError):
            raise error.cause from None
        cause = error.cause if isinstance(error, RayTaskError) else error
        raise LearnerLost(f"{type(cause).__name__}: {str(cause).strip()[:300]}") from None
