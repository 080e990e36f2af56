"""The pool of rollout workers: bounded queues, no waiting for the slowest, and replacements."""

import dataclasses
import itertools
import logging
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import cloudpickle
import ray
from ray.exceptions import RayError

from dist_pg.config import QUEUE_DEPTH, Config, LearnerConfig
from dist_pg.distributed import messages
from dist_pg.distributed.connection import Connection
from dist_pg.distributed.indices import Indices
from dist_pg.distributed.seats import Seat, needs_of_a_worker
from dist_pg.distributed.worker import Failure, RolloutWorker
from dist_pg.envs.protocol import CanResize
from dist_pg.errors import InputError, TrainingError, summary
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot
from dist_pg.sampling.sampler import Assignment

MAX_FAILURES_IN_A_ROW = 3
_HEALTHY_BATCHES = 10
_HEALTHY_ENDLESS_BATCHES = 1000
_POLL_SECONDS = 0.5
_CLOSE_SECONDS = 2.0
_RETIRING_SECONDS = 30.0
_PENDING_SECONDS = 8.0  # a worker that has not answered by then probably has no room

log = logging.getLogger(__name__)


class _Request(NamedTuple):
    answer: ray.ObjectRef
    version: int = -1


@dataclass(eq=False)
class _Worker:
    number: int
    handle: Any
    failures: int  # of the workers that it replaces, in a row
    stage: Literal["pending", "starting", "sampling", "gone"] = "pending"
    requests: deque[_Request] = field(default_factory=deque)
    seat: Seat | None = None
    busy_since: float = 0.0
    envs: int = 1  # its share of the run's environments
    indices: list[int] = field(default_factory=list)  # of those that it was last told to have
    batches: int = 0
    episodes: int = 0
    snapshot: Snapshot | None = None  # the last that it was sent
    unsent_attributes: dict[str, Any] = field(default_factory=dict)

    def has_proved_healthy(self, failure: Failure) -> bool:
        """Many errors strike only at an episode's end, which can be many batches away."""
        needed = _HEALTHY_BATCHES if self.episodes or failure.lost else _HEALTHY_ENDLESS_BATCHES
        return self.batches >= needed


class WorkerPool:
    def __init__(
        self,
        assignment: Assignment,
        connection: Connection,
        while_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self.restarts = 0
        self.is_embedded = connection.embedded
        self._assignment = ray.put(_pickled(assignment))
        self._folders = [*assignment.task.folders, *(sys.path if connection.embedded else [])]
        cluster = assignment.config.cluster
        self._variables = connection.worker_variables | cluster.public_variables
        self._while_waiting = while_waiting
        # Ray's own restart would rerun the constructor, and with it the same random streams.
        options: dict[str, Any] = {"max_restarts": 0, "enable_task_events": False}
        options |= {"num_cpus": 0} if connection.embedded else needs_of_a_worker(assignment.config)
        self._remote_class = ray.remote(RolloutWorker).options(**options)
        self._numbers, self._indices = itertools.count(), Indices()
        self._keeps_envs = issubclass(assignment.backend.envs, CanResize)
        self._workers: list[_Worker] = []
        self._retired: list[tuple[_Worker, ray.ObjectRef]] = []  # with the call that closes it
        self._answered: deque[_Worker] = deque()
        self._published: Snapshot | None = None
        self._packed_snapshot: bytes | ray.ObjectRef | None = None
        self._inline_bytes = connection.inline_bytes
        self._known_pending = 0
        self._env_attributes: dict[str, Any] = {}
        self._revision = 0
        self.resize(assignment.config)

    @property
    def alive(self) -> int:
        return sum(worker.stage == "sampling" for worker in self._workers)

    @property
    def seat(self) -> Seat | None:
        """That of some worker that has one."""
        return next((worker.seat for worker in self._workers if worker.seat), None)

    def await_seat(self) -> Seat:
        while not (seat := self.seat):
            self._take_answer(self._next_answered())
        return seat

    def awaited(self) -> str:
        """What keeps a batch from arriving, to follow "Waiting for"."""
        stages = {worker.stage for worker in self._workers}
        if "sampling" in stages:
            return "a batch from the workers"
        if "starting" in stages:
            return "the workers to build their environments"
        if self.is_embedded:
            return "the workers to start"
        cluster = self._config.cluster
        needs = f"{cluster.cpus_per_worker:g} CPUs and {cluster.gpus_per_worker:g} GPUs"
        return f"room on the cluster for a worker, which takes {needs}"

    def resize(self, config: Config) -> None:
        """Workers with no room stay pending, which is what makes Ray's autoscaler add nodes."""
        self._config, self._fragment = config, config.fragment
        self._workers.sort(key=lambda worker: (worker.stage != "sampling", worker.number))
        while len(self._workers) > config.worker_count:
            self._retire(self._workers.pop())
        while len(self._workers) < config.worker_count:
            self._workers.append(self._add_worker(failures=0))
        self._share_out_envs()

    def deliveries(self, snapshot: Snapshot) -> Iterator[Delivery]:
        if snapshot is not self._published:
            self._published, self._packed_snapshot = snapshot, self._packed(snapshot)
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

    def set_env(self, attributes: Mapping[str, Any], revision: int) -> None:
        """Each worker gets them with its next request, and a new one before its first reset."""
        self._env_attributes |= attributes
        self._revision = revision
        for worker in self._workers:
            worker.unsent_attributes |= attributes

    def close(self) -> None:
        """Give the environments a moment to close, then end every worker."""
        sampling = [worker for worker in self._workers if worker.stage == "sampling"]
        closing = [worker.handle.close.remote() for worker in sampling]
        if closing := closing + [closed for _, closed in self._retired]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for worker in [*self._workers, *(worker for worker, _ in self._retired)]:
            ray.kill(worker.handle)

    def _packed(self, snapshot: Snapshot) -> bytes | ray.ObjectRef:
        """Small copies, sent with the requests, cost less than one in the object store."""
        packed = messages.pack(snapshot)
        # Ray would put each larger copy into the store by itself. The order needs some room too.
        return packed if len(packed) < 0.9 * self._inline_bytes else ray.put(packed)

    def _add_worker(self, failures: int) -> _Worker:
        worker = _Worker(next(self._numbers), self._remote_class.remote(), failures)
        worker.busy_since = time.monotonic()
        worker.requests.append(_Request(worker.handle.placed.remote()))
        return worker

    def _retire(self, worker: _Worker) -> None:
        """It ends once it has closed its environments, after the batches that it is sampling."""
        if worker.stage != "sampling":
            self._end_worker(worker)
            return
        worker.busy_since = time.monotonic()
        self._retired.append((worker, worker.handle.close.remote()))
        self._forget(worker)

    def _end_retired(self) -> None:
        for worker, closed in list(self._retired):
            is_overdue = time.monotonic() - worker.busy_since > _RETIRING_SECONDS
            if is_overdue or ray.wait([closed], timeout=0)[0]:
                ray.kill(worker.handle)
                self._retired.remove((worker, closed))

    def _end_worker(self, worker: _Worker) -> None:
        ray.kill(worker.handle)
        self._forget(worker)

    def _forget(self, worker: _Worker) -> None:
        worker.stage = "gone"
        if worker in self._answered:
            self._answered.remove(worker)

    def _fill_queue(self, worker: _Worker, depth: int) -> None:
        assert self._published
        while worker.stage == "sampling" and len(worker.requests) < depth:
            if not worker.requests:
                worker.busy_since = time.monotonic()
            first_index = self._follow_share(worker)
            order = messages.Order(
                self._fragment, worker.envs, first_index, worker.unsent_attributes, self._revision
            )
            snapshot = None if worker.snapshot is self._published else self._packed_snapshot
            answer = worker.handle.sample.remote(messages.pack(order), snapshot)
            worker.snapshot, worker.unsent_attributes = self._published, {}
            worker.requests.append(_Request(answer, self._published.version))

    def _follow_share(self, worker: _Worker) -> int:
        """The first index for the environments that its next order makes it build."""
        if worker.envs == len(worker.indices):
            return 0
        kept = worker.indices[: worker.envs] if self._keeps_envs else []
        in_use = (index for each in self._workers for index in each.indices)
        new = self._indices.take(worker.envs - len(kept), in_use, envs=self._config.parallel_envs)
        worker.indices = [*kept, *new]
        return new.start

    def _next_answered(self) -> _Worker:
        """A worker whose oldest request is done; of several, the one with the oldest policy."""
        while not self._answered:
            self._while_waiting()
            self._follow_pending()
            self._end_retired()
            waiting = {each.requests[0].answer: each for each in self._workers if each.requests}
            ray.wait(list(waiting), timeout=_POLL_SECONDS)
            done, running = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
            answered = (waiting[answer] for answer in done)
            self._answered.extend(sorted(answered, key=lambda each: each.requests[0].version))
            for answer in running:
                self._replace_if_hung(waiting[answer])
        return self._answered.popleft()

    def _share_out_envs(self) -> None:
        """Among the workers that have room, or that may soon have it."""
        sharing = [worker for worker in self._workers if not self._has_no_room(worker)]
        for rank, worker in enumerate(sharing):
            worker.envs = self._config.envs_of_worker(rank, among=len(sharing))

    def _has_no_room(self, worker: _Worker) -> bool:
        """An embedded Ray has room for all, however long they take to start."""
        waited = time.monotonic() - worker.busy_since
        return worker.stage == "pending" and waited > _PENDING_SECONDS and not self.is_embedded

    def _follow_pending(self) -> None:
        """Once it is clear which workers have no room, the others take their environments."""
        pending = [worker for worker in self._workers if worker.stage == "pending"]
        if len(pending) != self._known_pending and all(map(self._has_no_room, pending)):
            self._known_pending, wanted = len(pending), len(self._workers)
            self._share_out_envs()
            rest = "; the rest join as room appears" if pending else ""
            log.info("%d of %d workers have room%s.", wanted - len(pending), wanted, rest)

    def _take_answer(self, worker: _Worker) -> Delivery | None:
        try:
            answer = messages.unpack(ray.get(worker.requests.popleft().answer))
        except RayError as error:  # a dead process or node, a lost object, no memory
            answer = Failure(f"{type(error).__name__}: {str(error).strip()[:300]}", lost=True)
        worker.busy_since = time.monotonic()
        if isinstance(answer, Failure):
            self._replace(worker, answer)
            return None
        if worker.stage == "pending":
            worker.stage, worker.seat, worker.unsent_attributes = "starting", answer, {}
            self._share_out_envs()
            started = worker.handle.start.remote(
                self._assignment,
                worker.number,
                self._folders,
                self._variables,
                self._env_attributes,
                worker.envs,
                self._follow_share(worker),
                self._revision,
            )
            worker.requests.append(_Request(started))
            return None
        if worker.stage == "starting":
            worker.stage = "sampling"
        else:
            worker.batches += 1
            worker.episodes += len(answer.episodes)
        return answer

    def _replace_if_hung(self, worker: _Worker) -> None:
        timeout = self._config.sampling.timeout
        if worker.stage != "pending" and time.monotonic() - worker.busy_since > timeout:
            message = f"No answer in {timeout:g} s; if that is normal, raise sampling.timeout."
            self._replace(worker, Failure(message))

    def _replace(self, worker: _Worker, failure: Failure) -> None:
        if failure.fatal:
            raise TrainingError(failure.message)
        self._end_worker(worker)
        failures = 1 if worker.has_proved_healthy(failure) else worker.failures + 1
        # While others deliver, a lost process says more about its node than about the environment.
        excused = failure.lost and any(w.stage == "sampling" and w.batches for w in self._workers)
        if failures >= MAX_FAILURES_IN_A_ROW and not excused:
            raise TrainingError(f"A worker failed {failures} times in a row:\n{failure.message}")
        log.warning(
            "Replacing worker %d. %s",
            worker.number,
            failure.message.splitlines()[0 if failure.lost else -1],
        )
        self._workers[self._workers.index(worker)] = self._add_worker(failures)
        self._share_out_envs()
        self.restarts += 1


def _pickled(assignment: Assignment) -> bytes:
    config = assignment.config
    # Workers call none of the learner's functions, which may hold what cannot be pickled.
    plain = {"estimator": str(config.estimator), "learner": LearnerConfig()}
    for_workers = dataclasses.replace(assignment, config=config.model_copy(update=plain))
    try:
        return cloudpickle.dumps(for_workers)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            "The environment, a wrapper or the network cannot be sent to workers "
            f"({summary(error)}). Put it into a module, or set workers to 0."
        ) from None
