"""The pool of rollout workers: bounded queues, no waiting for the slowest, and replacements."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import ray
from ray.exceptions import RayError

from dist_pg.config import QUEUE_DEPTH, Config
from dist_pg.distributed import messages, staffing
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.indices import Indices
from dist_pg.distributed.seats import Seat, needs_of_a_worker
from dist_pg.distributed.staffing import Staffing
from dist_pg.distributed.worker import Failure, RolloutWorker
from dist_pg.errors import TrainingError
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot

MAX_FAILURES_IN_A_ROW = 3
_HEALTHY_BATCHES = 10
_HEALTHY_ENDLESS_BATCHES = 1000
_POLL_SECONDS = 0.5
_BRIEF_POLL_SECONDS = 0.01
CLOSE_SECONDS = 2.0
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
    is_at_the_spare_seat: bool = False
    held: int = 0  # its batches that have been received and not yet taken
    batches: int = 0
    episodes: int = 0
    snapshot: Snapshot | None = None  # the last that it was sent
    unsent_attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def queued(self) -> int:
        return len(self.requests) + self.held

    def has_proved_healthy(self, failure: Failure) -> bool:
        """Many errors strike only at an episode's end, which can be many batches away."""
        needed = _HEALTHY_BATCHES if self.episodes or failure.lost else _HEALTHY_ENDLESS_BATCHES
        return self.batches >= needed


class WorkerPool:
    def __init__(
        self, hiring: Hiring, config: Config, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        self.restarts = 0
        self.is_embedded = hiring.connection.embedded
        self._hiring, self._assignment = hiring, ray.put(hiring.assignment)
        self._while_waiting = while_waiting
        # Ray's own restart would rerun the constructor, and with it the same random streams.
        options: dict[str, Any] = {"max_restarts": 0, "enable_task_events": False}
        self._remote_class = ray.remote(**options)(RolloutWorker)
        self._needs = {"num_cpus": 0} if self.is_embedded else needs_of_a_worker(config)
        self._next_number = hiring.first_number + hiring.pool
        self._most_envs = config.sampling.envs_per_worker or config.sampling.envs  # of a worker
        self._indices = Indices(hiring.pool, hiring.pools, block=self._most_envs)
        self._received: deque[tuple[_Worker, Delivery]] = deque()
        self._workers: list[_Worker] = []
        self._retired: list[tuple[_Worker, ray.ObjectRef]] = []  # with the call that closes it
        self._answered: deque[_Worker] = deque()
        self._published: Snapshot | None = None
        self._packed_snapshot: bytes | ray.ObjectRef | None = None
        self._known_pending = 0
        self._env_attributes: dict[str, Any] = {}
        self._revision = 0
        self.resize(config)

    @property
    def alive(self) -> int:
        return sum(worker.stage == "sampling" for worker in self._workers)

    @property
    def seat(self) -> Seat | None:
        """That of some worker that has one."""
        return next((worker.seat for worker in self._workers if worker.seat), None)

    @property
    def staffing(self) -> Staffing:
        return Staffing(
            alive=self.alive,
            envs=sum(worker.envs for worker in self._workers if worker.stage == "sampling"),
            starting=sum(worker.stage == "starting" for worker in self._workers),
            roomless=self._known_pending,
            restarts=self.restarts,
            next_number=self._next_number,
            seat=self.seat,
        )

    def awaited(self) -> str:
        return staffing.awaited([self.staffing], self._config, is_embedded=self.is_embedded)

    def resize(self, config: Config) -> None:
        """Workers with no room stay pending, which is what makes Ray's autoscaler add nodes."""
        self._config, self._fragment = config, config.fragment
        places = range(self._hiring.pool, config.worker_count, self._hiring.pools)
        self._envs = sum(config.envs_of_worker(x, among=config.worker_count) for x in places)
        self._workers.sort(
            key=lambda x: (not x.is_at_the_spare_seat, x.stage != "sampling", x.number)
        )
        while len(self._workers) > len(places):
            self._retire(self._workers.pop())
        while len(self._workers) < len(places):
            self._workers.append(self._add_worker(failures=0))
        self._share_out_envs()

    def deliveries(self, snapshot: Snapshot, seconds: float = math.inf) -> Iterator[Delivery]:
        """After so many seconds it ends with the batches that have come by then."""
        deadline = time.monotonic() + seconds
        while self._received:
            worker, received = self._received.popleft()
            worker.held -= 1
            yield received
        self._publish(snapshot)
        for worker in self._answering(deadline):
            delivery = self._take_answer(worker)
            # Only enough to keep it busy: its next request should carry the next policy.
            if self._depth > 1:
                self._fill_queue(worker, 1)
            if delivery:
                yield delivery
            self._fill_queue(worker, 1)

    def receive_ahead(self, snapshot: Snapshot, is_over: Callable[[], bool]) -> None:
        """While the learner is busy: send what `deliveries` has not had to, and keep answers."""
        if snapshot is not self._published:
            self._publish(snapshot)
        while not is_over() and any(worker.requests for worker in self._workers):
            for worker in self._answering(time.monotonic() + _BRIEF_POLL_SECONDS):
                if delivery := self._take_answer(worker):
                    self._received.append((worker, delivery))
                    worker.held += 1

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
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for worker in [*self._workers, *(worker for worker, _ in self._retired)]:
            ray.kill(worker.handle)

    @property
    def _depth(self) -> int:
        """What is sampled during an update is one version late, which max_lag may forbid."""
        return QUEUE_DEPTH if self._config.lag_bound > self._config.lag else 1

    def _publish(self, snapshot: Snapshot) -> None:
        """Each worker gets one request more. A second would be two versions late."""
        if is_new := snapshot is not self._published:
            self._published, self._packed_snapshot = snapshot, self._packed(snapshot)
        for worker in self._workers:
            self._fill_queue(worker, min(worker.queued + 1, self._depth) if is_new else 1)

    def _packed(self, snapshot: Snapshot) -> bytes | ray.ObjectRef:
        """Small copies, sent with the requests, cost less than one in the object store."""
        packed = messages.pack(snapshot)
        # Ray would put each larger copy into the store by itself. The order needs some room too.
        return (
            packed if len(packed) < 0.9 * self._hiring.connection.inline_bytes else ray.put(packed)
        )

    def _add_worker(self, failures: int) -> _Worker:
        is_taken = any(x.is_at_the_spare_seat and x.stage != "gone" for x in self._workers)
        seat = None if is_taken else self._hiring.spare_seat
        handle: Any = self._remote_class.options(**seat.options if seat else self._needs).remote()
        worker = _Worker(self._next_number, handle, failures, is_at_the_spare_seat=bool(seat))
        self._next_number += self._hiring.pools
        worker.busy_since = time.monotonic()
        worker.requests.append(_Request(handle.placed.remote(seat)))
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
        while worker.stage == "sampling" and worker.queued < depth:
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
        kept = worker.indices[: worker.envs] if self._hiring.keeps_envs else []
        in_use = (index for each in self._workers for index in each.indices)
        new = self._indices.take(worker.envs - len(kept), in_use, envs=self._config.parallel_envs)
        worker.indices = [*kept, *new]
        return new.start

    def _answering(self, deadline: float) -> Iterator[_Worker]:
        """Each worker whose oldest request is done; of several, the one with the oldest policy."""
        while True:
            if not self._answered:
                self._poll(min(max(deadline - time.monotonic(), 0), _POLL_SECONDS))
            while self._answered:
                yield self._answered.popleft()
            if time.monotonic() >= deadline:
                return

    def _poll(self, seconds: float) -> None:
        self._while_waiting()
        self._follow_pending()
        self._end_retired()
        waiting = {each.requests[0].answer: each for each in self._workers if each.requests}
        if not waiting:
            time.sleep(seconds)
            return
        ray.wait(list(waiting), timeout=seconds)
        done, running = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
        answered = (waiting[answer] for answer in done)
        self._answered.extend(sorted(answered, key=lambda each: each.requests[0].version))
        for answer in running:
            self._replace_if_hung(waiting[answer])

    def _share_out_envs(self) -> None:
        """Among the workers that have room, or that may soon have it."""
        sharing = [worker for worker in self._workers if not self._has_no_room(worker)]
        for place, worker in enumerate(sharing):
            worker.envs = min(len(range(place, self._envs, len(sharing))), self._most_envs)

    def _has_no_room(self, worker: _Worker) -> bool:
        """An embedded Ray has room for all, however long they take to start."""
        waited = time.monotonic() - worker.busy_since
        return worker.stage == "pending" and waited > _PENDING_SECONDS and not self.is_embedded

    def _follow_pending(self) -> None:
        """Once it is clear which workers have no room, the others take their environments."""
        pending = [worker for worker in self._workers if worker.stage == "pending"]
        if len(pending) != self._known_pending and all(map(self._has_no_room, pending)):
            self._known_pending = len(pending)
            self._share_out_envs()
            if self._hiring.pools == 1:  # Of several, the driver tells the sum.
                log.info("%s", staffing.about_room(len(self._workers), len(pending)))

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
                self._hiring.folders,
                self._hiring.variables,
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
