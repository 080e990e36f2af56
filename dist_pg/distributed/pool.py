"""The queues to the rollout workers: bounded, and with no waiting for the slowest."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ray
from ray.exceptions import RayError

from dist_pg.config import QUEUE_DEPTH, Config
from dist_pg.distributed import messages, staffing
from dist_pg.distributed.crew import Crew, Request, Worker
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.seats import Seat
from dist_pg.distributed.staffing import Staffing
from dist_pg.distributed.worker import Failure
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot

_POLL_SECONDS = 0.5
_BRIEF_POLL_SECONDS = 0.01


class WorkerPool:
    def __init__(
        self, hiring: Hiring, config: Config, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        self.is_embedded = hiring.connection.embedded
        self._crew, self._while_waiting = Crew(hiring, config), while_waiting
        self._inline_bytes = hiring.connection.inline_bytes
        self._received: deque[tuple[Worker, Delivery]] = deque()
        self._answered: deque[Worker] = deque()
        self._published: Snapshot | None = None
        self._packed_snapshot: bytes | ray.ObjectRef | None = None
        self._env_attributes: dict[str, Any] = {}
        self._revision = 0
        self.resize(config)

    @property
    def staffing(self) -> Staffing:
        return self._crew.staffing

    @property
    def alive(self) -> int:
        return self.staffing.alive

    @property
    def restarts(self) -> int:
        return self._crew.restarts

    @property
    def seat(self) -> Seat | None:
        return self.staffing.seat

    def awaited(self) -> str:
        return staffing.awaited([self.staffing], self._config, is_embedded=self.is_embedded)

    def resize(self, config: Config) -> None:
        self._config, self._fragment = config, config.fragment
        self._crew.resize(config)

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
        while not is_over() and any(worker.requests for worker in self._crew.workers):
            for worker in self._answering(time.monotonic() + _BRIEF_POLL_SECONDS):
                if delivery := self._take_answer(worker):
                    self._received.append((worker, delivery))
                    worker.held += 1

    def set_env(self, attributes: Mapping[str, Any], revision: int) -> None:
        """Each worker gets them with its next request, and a new one before its first reset."""
        self._env_attributes |= attributes
        self._revision = revision
        for worker in self._crew.workers:
            worker.unsent_attributes |= attributes

    def close(self) -> None:
        self._crew.close()

    @property
    def _depth(self) -> int:
        """What is sampled during an update is one version late, which max_lag may forbid."""
        return QUEUE_DEPTH if self._config.lag_bound > self._config.lag else 1

    def _publish(self, snapshot: Snapshot) -> None:
        """Each worker gets one request more. A second would be two versions late."""
        if is_new := snapshot is not self._published:
            self._published, self._packed_snapshot = snapshot, self._packed(snapshot)
        for worker in self._crew.workers:
            self._fill_queue(worker, min(worker.queued + 1, self._depth) if is_new else 1)

    def _packed(self, snapshot: Snapshot) -> bytes | ray.ObjectRef:
        """Small copies, sent with the requests, cost less than one in the object store."""
        packed = messages.pack(snapshot)
        # Ray would put each larger copy into the store by itself. The order needs some room too.
        return packed if len(packed) < 0.9 * self._inline_bytes else ray.put(packed)

    def _fill_queue(self, worker: Worker, depth: int) -> None:
        assert self._published
        while worker.stage == "sampling" and worker.queued < depth:
            if not worker.requests:
                worker.busy_since = time.monotonic()
            first_index = self._crew.follow_share(worker)
            order = messages.Order(
                self._fragment, worker.envs, first_index, worker.unsent_attributes, self._revision
            )
            snapshot = None if worker.snapshot is self._published else self._packed_snapshot
            answer = worker.handle.sample.remote(messages.pack(order), snapshot)
            worker.snapshot, worker.unsent_attributes = self._published, {}
            worker.requests.append(Request(answer, self._published.version))

    def _answering(self, deadline: float) -> Iterator[Worker]:
        """Each worker whose oldest request is done; of several, the one with the oldest policy."""
        while True:
            if not self._answered:
                self._poll(min(max(deadline - time.monotonic(), 0), _POLL_SECONDS))
            while self._answered:
                if (worker := self._answered.popleft()).stage != "gone":
                    yield worker
            if time.monotonic() >= deadline:
                return

    def _poll(self, seconds: float) -> None:
        self._while_waiting()
        self._crew.look_after()
        waiting = {each.requests[0].answer: each for each in self._crew.workers if each.requests}
        if not waiting:
            time.sleep(seconds)
            return
        ray.wait(list(waiting), timeout=seconds)
        done, running = ray.wait(list(waiting), num_returns=len(waiting), timeout=0)
        answered = (waiting[answer] for answer in done)
        self._answered.extend(sorted(answered, key=lambda each: each.requests[0].version))
        for answer in running:
            self._crew.replace_if_hung(waiting[answer])

    def _take_answer(self, worker: Worker) -> Delivery | None:
        try:
            answer = messages.unpack(ray.get(worker.requests.popleft().answer))
        except RayError as error:  # a dead process or node, a lost object, no memory
            answer = Failure(f"{type(error).__name__}: {str(error).strip()[:300]}", lost=True)
        worker.busy_since = time.monotonic()
        if isinstance(answer, Failure):
            self._crew.replace(worker, answer)
            return None
        if worker.stage == "pending":
            self._crew.start(worker, answer, self._env_attributes, self._revision)
            return None
        if worker.stage == "starting":
            worker.stage = "sampling"
        else:
            worker.batches += 1
            worker.episodes += len(answer.episodes)
        return answer
