"""Which rollout workers there are: starting, retiring and replacing them, and their shares."""

import logging
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import ray

from dist_pg.config import Config
from dist_pg.distributed import staffing
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.indices import Indices
from dist_pg.distributed.seats import Seat, needs_of_a_worker
from dist_pg.distributed.staffing import Staffing
from dist_pg.distributed.worker import Failure, RolloutWorker
from dist_pg.errors import TrainingError
from dist_pg.experience.snapshot import Snapshot

MAX_FAILURES_IN_A_ROW = 3
_HEALTHY_BATCHES = 10
_HEALTHY_ENDLESS_BATCHES = 1000
CLOSE_SECONDS = 2.0
_RETIRING_SECONDS = 30.0
_PENDING_SECONDS = 8.0  # a worker that has not answered by then probably has no room

log = logging.getLogger(__name__)


class Request(NamedTuple):
    answer: ray.ObjectRef
    version: int = -1


@dataclass(eq=False)
class Worker:
    number: int
    handle: Any
    failures: int  # of the workers that it replaces, in a row
    stage: Literal["pending", "starting", "sampling", "gone"] = "pending"
    requests: deque[Request] = field(default_factory=deque)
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


class Crew:
    def __init__(self, hiring: Hiring, config: Config) -> None:
        self.restarts = 0
        self.workers: list[Worker] = []
        self._is_embedded = hiring.connection.embedded
        self._hiring, self._assignment = hiring, ray.put(hiring.assignment)
        # Ray's own restart would rerun the constructor, and with it the same random streams.
        options: dict[str, Any] = {"max_restarts": 0, "enable_task_events": False}
        self._remote_class = ray.remote(**options)(RolloutWorker)
        self._needs = {"num_cpus": 0} if self._is_embedded else needs_of_a_worker(config)
        self._next_number = hiring.first_number + hiring.pool
        self._most_envs = config.sampling.envs_per_worker or config.sampling.envs  # of a worker
        self._indices = Indices(hiring.pool, hiring.pools, block=self._most_envs)
        self._retired: list[tuple[Worker, ray.ObjectRef]] = []  # with the call that closes it
        self._known_pending = 0

    @property
    def staffing(self) -> Staffing:
        return Staffing(
            alive=sum(worker.stage == "sampling" for worker in self.workers),
            envs=sum(worker.envs for worker in self.workers if worker.stage == "sampling"),
            starting=sum(worker.stage == "starting" for worker in self.workers),
            roomless=self._known_pending,
            restarts=self.restarts,
            next_number=self._next_number,
            seat=next((worker.seat for worker in self.workers if worker.seat), None),
        )

    def resize(self, config: Config) -> None:
        """Workers with no room stay pending, which is what makes Ray's autoscaler add nodes."""
        self._config = config
        places = range(self._hiring.pool, config.worker_count, self._hiring.pools)
        self._envs = sum(config.envs_of_worker(x, among=config.worker_count) for x in places)
        self.workers.sort(
            key=lambda x: (not x.is_at_the_spare_seat, x.stage != "sampling", x.number)
        )
        while len(self.workers) > len(places):
            self._retire(self.workers.pop())
        while len(self.workers) < len(places):
            self.workers.append(self._add_worker(failures=0))
        self._share_out_envs()

    def start(self, worker: Worker, seat: Seat, attributes: dict[str, Any], revision: int) -> None:
        """Once Ray has found room for it."""
        worker.stage, worker.seat, worker.unsent_attributes = "starting", seat, {}
        self._share_out_envs()
        started = worker.handle.start.remote(
            self._assignment,
            worker.number,
            self._hiring.folders,
            self._hiring.variables,
            attributes,
            worker.envs,
            self.follow_share(worker),
            revision,
        )
        worker.requests.append(Request(started))

    def follow_share(self, worker: Worker) -> int:
        """The first index for the environments that its next order makes it build."""
        if worker.envs == len(worker.indices):
            return 0
        kept = worker.indices[: worker.envs] if self._hiring.keeps_envs else []
        in_use = (index for each in self.workers for index in each.indices)
        new = self._indices.take(worker.envs - len(kept), in_use, envs=self._config.parallel_envs)
        worker.indices = [*kept, *new]
        return new.start

    def look_after(self) -> None:
        """Call often."""
        self._follow_pending()
        self._end_retired()

    def replace_if_hung(self, worker: Worker) -> None:
        timeout = self._config.sampling.timeout
        if worker.stage != "pending" and time.monotonic() - worker.busy_since > timeout:
            message = f"No answer in {timeout:g} s; if that is normal, raise sampling.timeout."
            self.replace(worker, Failure(message))

    def replace(self, worker: Worker, failure: Failure) -> None:
        if failure.fatal:
            raise TrainingError(failure.message)
        self._end_worker(worker)
        failures = 1 if worker.has_proved_healthy(failure) else worker.failures + 1
        # While others deliver, a lost process says more about its node than about the environment.
        excused = failure.lost and any(w.stage == "sampling" and w.batches for w in self.workers)
        if failures >= MAX_FAILURES_IN_A_ROW and not excused:
            raise TrainingError(f"A worker failed {failures} times in a row:\n{failure.message}")
        log.warning(
            "Replacing worker %d. %s",
            worker.number,
            failure.message.splitlines()[0 if failure.lost else -1],
        )
        self.workers[self.workers.index(worker)] = self._add_worker(failures)
        self._share_out_envs()
        self.restarts += 1

    def close(self) -> None:
        """Give the environments a moment to close, then end every worker."""
        sampling = [worker for worker in self.workers if worker.stage == "sampling"]
        closing = [worker.handle.close.remote() for worker in sampling]
        if closing := closing + [closed for _, closed in self._retired]:
            ray.wait(closing, num_returns=len(closing), timeout=CLOSE_SECONDS)
        for worker in [*self.workers, *(worker for worker, _ in self._retired)]:
            ray.kill(worker.handle)

    def _add_worker(self, failures: int) -> Worker:
        is_taken = any(x.is_at_the_spare_seat and x.stage != "gone" for x in self.workers)
        seat = None if is_taken else self._hiring.spare_seat
        handle: Any = self._remote_class.options(**seat.options if seat else self._needs).remote()
        worker = Worker(self._next_number, handle, failures, is_at_the_spare_seat=bool(seat))
        self._next_number += self._hiring.pools
        worker.busy_since = time.monotonic()
        worker.requests.append(Request(handle.placed.remote(seat)))
        return worker

    def _retire(self, worker: Worker) -> None:
        """It ends once it has closed its environments, after the batches that it is sampling."""
        if worker.stage != "sampling":
            self._end_worker(worker)
            return
        worker.busy_since = time.monotonic()
        self._retired.append((worker, worker.handle.close.remote()))
        worker.stage = "gone"

    def _end_retired(self) -> None:
        for worker, closed in list(self._retired):
            is_overdue = time.monotonic() - worker.busy_since > _RETIRING_SECONDS
            if is_overdue or ray.wait([closed], timeout=0)[0]:
                ray.kill(worker.handle)
                self._retired.remove((worker, closed))

    def _end_worker(self, worker: Worker) -> None:
        ray.kill(worker.handle)
        worker.stage = "gone"

    def _share_out_envs(self) -> None:
        """Among the workers that have room, or that may soon have it."""
        sharing = [worker for worker in self.workers if not self._has_no_room(worker)]
        for place, worker in enumerate(sharing):
            worker.envs = min(len(range(place, self._envs, len(sharing))), self._most_envs)

    def _has_no_room(self, worker: Worker) -> bool:
        """An embedded Ray has room for all, however long they take to start."""
        waited = time.monotonic() - worker.busy_since
        return worker.stage == "pending" and waited > _PENDING_SECONDS and not self._is_embedded

    def _follow_pending(self) -> None:
        """Once it is clear which workers have no room, the others take their environments."""
        pending = [worker for worker in self.workers if worker.stage == "pending"]
        if len(pending) != self._known_pending and all(map(self._has_no_room, pending)):
            self._known_pending = len(pending)
            self._share_out_envs()
            if self._hiring.pools == 1:  # Of several, the driver tells the sum.
                log.info("%s", staffing.about_room(len(self.workers), len(pending)))
