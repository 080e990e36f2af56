"""The pool of rollout workers: bounded queues, no waiting for the slowest, and replacements."""

import itertools
import logging
import sys
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cloudpickle
import ray
from ray.exceptions import RayError

from dist_pg.batch import Delivery, Snapshot
from dist_pg.config import QUEUE_DEPTH
from dist_pg.distributed.connection import Connection
from dist_pg.distributed.worker import Failure, RolloutWorker
from dist_pg.errors import TrainingError
from dist_pg.sampling.sampler import Assignment

MAX_FAILURES_IN_A_ROW = 3
_BATCHES_TO_PROVE_HEALTHY = 10
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 2.0

log = logging.getLogger(__name__)


class _Request(NamedTuple):
    answer: ray.ObjectRef
    version: int = -1


@dataclass(eq=False)
class _Worker:
    number: int
    actor: Any
    failures: int  # of the workers that it replaces, in a row
    stage: Literal["pending", "starting", "sampling"] = "pending"
    requests: deque[_Request] = field(default_factory=deque)
    busy_since: float = 0.0
    batches: int = 0


class WorkerPool:
    def __init__(self, assignment: Assignment, connection: Connection) -> None:
        self.restarts = 0
        self._config, self._connection = assignment.config, connection
        self._assignment = ray.put(cloudpickle.dumps(assignment))
        self._folders = [*assignment.task.folders, *(sys.path if connection.embedded else [])]
        # Ray's own restart would rerun the constructor, and with it the same random streams.
        options = {"num_cpus": 0 if connection.embedded else 1, "enable_task_events": False}
        self._actor_class = ray.remote(RolloutWorker).options(max_restarts=0, **options)
        self._numbers = itertools.count()
        self._workers = [self._hire(failures=0) for _ in range(self._config.workers)]
        self._answered: deque[_Worker] = deque()
        self._version = -1
        self._snapshot: ray.ObjectRef | None = None

    @property
    def alive(self) -> int:
        return sum(worker.stage == "sampling" for worker in self._workers)

    def deliveries(self, snapshot: Snapshot) -> Iterator[Delivery]:
        if snapshot.version != self._version:
            self._version, self._snapshot = snapshot.version, ray.put(snapshot)
        # What is sampled during an update is one version late, which max_lag may forbid.
        depth = QUEUE_DEPTH if self._config.lag_bound > self._config.lag else 1
        for worker in self._workers:
            self._fill_queue(worker, depth)
        while True:
            worker = self._next_answered()
            delivery = self._take_answer(worker)
            # Only enough to keep it busy: its next request should carry the next policy.
            if depth > 1:
                self._fill_queue(worker, 1)
            if delivery:
                yield delivery
            self._fill_queue(worker, 1)

    def close(self) -> None:
        """Give the environments a moment to close, then end every actor."""
        sampling = [worker for worker in self._workers if worker.stage == "sampling"]
        if closing := [worker.actor.close.remote() for worker in sampling]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for worker in self._workers:
            ray.kill(worker.actor)

    def _hire(self, failures: int) -> _Worker:
        worker = _Worker(next(self._numbers), self._actor_class.remote(), failures)
        worker.requests.append(_Request(worker.actor.placed.remote()))
        return worker

    def _fill_queue(self, worker: _Worker, depth: int) -> None:
        while worker.stage == "sampling" and len(worker.requests) < depth:
            if not worker.requests:
                worker.busy_since = time.monotonic()
            answer = worker.actor.sample.remote(self._snapshot, self._config.fragment)
            worker.requests.append(_Request(answer, self._version))

    def _next_answered(self) -> _Worker:
        """A worker whose oldest request is done; of several, the one with the oldest policy."""
        while not self._answered:
            waiting = {each.requests[0].answer: each for each in self._workers if each.requests}
            ray.wait(list(waiting), timeout=_POLL_SECONDS)
            done, running = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
            answered = (waiting[answer] for answer in done)
            self._answered.extend(sorted(answered, key=lambda each: each.requests[0].version))
            for answer in running:
                self._replace_if_hung(waiting[answer])
        return self._answered.popleft()

    def _take_answer(self, worker: _Worker) -> Delivery | None:
        try:
            answer = ray.get(worker.requests.popleft().answer)
        except RayError as error:  # a dead process or node, a lost object, no memory
            answer = Failure(f"{type(error).__name__}: {str(error).splitlines()[0]}")
        worker.busy_since = time.monotonic()
        if isinstance(answer, Failure):
            self._replace(worker, answer)
            return None
        if worker.stage == "pending":
            worker.stage = "starting"
            variables = self._connection.worker_variables
            started = worker.actor.start.remote(
                self._assignment, worker.number, self._folders, variables
            )
            worker.requests.append(_Request(started))
        elif worker.stage == "starting":
            worker.stage = "sampling"
        else:
            worker.batches += 1
        return answer

    def _replace_if_hung(self, worker: _Worker) -> None:
        timeout = self._config.sampling.timeout
        if worker.stage != "pending" and time.monotonic() - worker.busy_since > timeout:
            message = f"No answer in {timeout:g} s; if that is normal, raise sampling.timeout."
            self._replace(worker, Failure(message))

    def _replace(self, worker: _Worker, failure: Failure) -> None:
        if failure.fatal:
            raise TrainingError(failure.message)
        ray.kill(worker.actor)
        worker.stage = "pending"
        failures = 1 + (worker.failures if worker.batches < _BATCHES_TO_PROVE_HEALTHY else 0)
        if failures >= MAX_FAILURES_IN_A_ROW:
            raise TrainingError(f"A worker failed {failures} times in a row:\n{failure.message}")
        log.warning("Replacing worker %d. %s", worker.number, failure.message.splitlines()[-1])
        self._workers[self._workers.index(worker)] = self._hire(failures)
        self.restarts += 1
