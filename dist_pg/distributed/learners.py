"""Learners in other processes: on a GPU node that is not the driver's, or several in parallel."""

import itertools
import logging
import logging.handlers
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import ray
import torch
import torch.distributed
from ray.exceptions import RayError, RayTaskError
from threadpoolctl import threadpool_limits

from dist_pg.config import Config
from dist_pg.distributed.placement import NOT_SPOT, require_gpus_exist
from dist_pg.distributed.seats import Seat
from dist_pg.errors import InputError, LearnerLost, TrainingError, is_from_user_code
from dist_pg.experience.batch import Batch, grouped
from dist_pg.experience.snapshot import Snapshot
from dist_pg.learning.devices import choose_device, fastest_device
from dist_pg.learning.interface import BaseLearner, LearnerState
from dist_pg.learning.learner import Learner
from dist_pg.learning.ranks import Ranks
from dist_pg.policies.networks import ActorCritic
from dist_pg.process import interrupts, user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.mirror import Mirror

_POLL_SECONDS = 0.5
_POLLS_BEFORE_NOTICE = 40
_LEAST_STOP_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Blueprint:
    policies: Mapping[str, Spaces]
    seed: int
    guides: Sequence[Batch[np.ndarray]]
    module_folders: Sequence[str] = ()
    mirror: Mirror | None = None


Notices = list[tuple[int, str]]  # level and text


class RemoteLearner:
    def __init__(self) -> None:
        # What is logged here goes back with each answer, or the user would never see it.
        self._logged = logging.handlers.BufferingHandler(capacity=1000)
        logging.getLogger("dist_pg").addHandler(self._logged)
        logging.getLogger("dist_pg").setLevel(logging.INFO)

    def placed(self, folders: Sequence[str], seat: Seat | None) -> None:
        """Answers once Ray has found room for this learner. `folders` hold the user's modules."""
        self._is_given_a_gpu = bool(seat or ray.get_gpu_ids())
        if seat:
            seat.take()
        user_code.add_to_path(folders)

    def listen(self, size: int) -> tuple[str, int]:
        """Open the ranks' rendezvous, on this node's own address and no other."""
        listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        host, port = listener.getsockname()
        self._store = torch.distributed.TCPStore(
            host, port, size, True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return host, port

    def start(
        self,
        config: Config,
        blueprint: Blueprint,
        state: LearnerState,
        ranks: Ranks,
        rendezvous: tuple[str, int] | None,
    ) -> tuple[str, bool, Snapshot, Notices]:
        """The second is whether its trial has found the GPU to be of no use."""
        torch.set_num_threads(config.learner.threads)
        threadpool_limits(config.learner.threads, user_api="blas")
        device = choose_device(config.device if self._is_given_a_gpu else "cpu")
        if self._is_given_a_gpu and device.type != "cuda":
            log.warning(
                "Ray has given the learner a GPU, but torch finds none on that node, so it learns "
                "on the CPU. Check the driver and torch's build there, or set device: cpu."
            )
        has_gpu = device.type == "cuda"
        if has_gpu and ranks.count == 1:
            device = fastest_device(
                config, max(blueprint.policies.values(), key=lambda x: x.features)
            )
        if rendezvous:
            self._join(ranks, rendezvous, "nccl" if device.type == "cuda" else "gloo")
        torch.manual_seed(blueprint.seed)  # for the user's code
        networks = {
            x: ActorCritic(each, config.policy, seed=0) for x, each in blueprint.policies.items()
        }
        self._learner = Learner(
            networks, config, device, blueprint.seed, blueprint.guides, ranks, blueprint.mirror
        )
        self._learner.start_from(state)
        spares_gpu = has_gpu and device.type == "cpu"
        return device.type, spares_gpu, self._learner.snapshot(), self._take_notices()

    def update(
        self, config: Config, batches: list[Batch[np.ndarray]]
    ) -> tuple[dict[str, float], Snapshot, Notices]:
        self._learner.config = config
        return self._learner.update(batches), self._learner.snapshot(), self._take_notices()

    def state(self) -> LearnerState | None:
        return self._learner.state()

    def _take_notices(self) -> Notices:
        notices = [(record.levelno, record.getMessage()) for record in self._logged.buffer]
        self._logged.flush()
        return notices

    def _join(self, ranks: Ranks, rendezvous: tuple[str, int], backend: str) -> None:
        # Left alone, both back ends go by the host name, which often resolves to loopback.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address == ray.util.get_node_ip_address() for each in addresses):
                os.environ.setdefault(f"{backend.upper()}_SOCKET_IFNAME", interface)
        if ranks.own:
            self._store = torch.distributed.TCPStore(*rendezvous, ranks.count)
        torch.distributed.init_process_group(
            backend, store=self._store, rank=ranks.own, world_size=ranks.count
        )


class LearnerGroup(BaseLearner):
    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        *,
        gpus: int,
        await_seat: Callable[[], Seat] | None = None,
    ) -> None:
        """With `await_seat`, the one learner shares a worker's GPU."""
        self._await_seat = await_seat
        self.config, self._blueprint = config, ray.put(blueprint)
        self._folders = blueprint.module_folders
        self._remote_class = self._class_with(gpus=gpus)
        self._handles: list[Any] = []
        self._slowest_update = 0.0

    def start_from(self, state: LearnerState, while_waiting: Callable[[], None]) -> None:
        self.close()
        self.env_steps, self.version = state.env_steps, state.version
        seat = self._await_seat() if self._await_seat else None
        placed = self._remote_class.options(**seat.options) if seat else self._remote_class
        self._handles = [placed.remote() for _ in range(self.config.learners)]
        try:
            self._await_room(seat, while_waiting)
            size, shared = self.config.learners, (self.config, self._blueprint, ray.put(state))
            rendezvous = self._ask([self._handles[0].listen.remote(size)]) if size > 1 else None
            ranked = enumerate(self._handles)
            answers = [
                each.start.remote(*shared, Ranks(rank, size), rendezvous) for rank, each in ranked
            ]
            self.device_type, spares_gpu, self._snapshot, notices = self._ask(answers)
            _show(notices)
        except BaseException:
            self.close()
            raise
        if spares_gpu and not seat:  # Another run may be waiting for it.
            self._remote_class = self._class_with(gpus=0)
            self.start_from(state, while_waiting)

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def update(self, batches: Sequence[Batch[np.ndarray]]) -> dict[str, float]:
        shared, began = ray.put(grouped(batches)), time.monotonic()
        answers = [handle.update.remote(self.config, shared) for handle in self._handles]
        metrics, self._snapshot, notices = self._ask(answers)
        _show(notices)
        self._slowest_update = max(self._slowest_update, time.monotonic() - began)
        self.version += 1
        self.env_steps += sum(batch.steps for batch in batches)
        return metrics

    def state(self) -> LearnerState | None:
        try:
            return self._ask([self._handles[0].state.remote()]) if self._handles else None
        except LearnerLost:
            return None

    def close(self) -> None:
        while self._handles:
            ray.kill(self._handles.pop())

    @staticmethod
    def _class_with(*, gpus: int) -> Any:
        # No CPU is reserved: workers that had taken them all would wait for this learner for ever.
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus, "enable_task_events": False}
        return ray.remote(label_selector=NOT_SPOT, **options)(RemoteLearner)

    def _await_room(self, seat: Seat | None, while_waiting: Callable[[], None]) -> None:
        polls, began = itertools.count(), time.monotonic()

        def poll() -> None:
            if next(polls) == _POLLS_BEFORE_NOTICE:
                log.warning("The learner waits for a node that is not spot, or for a free GPU.")
            if time.monotonic() - began > self.config.learner.timeout:
                if seat:
                    raise LearnerLost("The node of the worker whose GPU it shares is gone.")
                require_gpus_exist(self.config)
            while_waiting()

        _gather([handle.placed.remote(self._folders, seat) for handle in self._handles], poll)

    def _ask(self, answers: list[ray.ObjectRef]) -> Any:
        timeout, began = self.config.learner.timeout, time.monotonic()

        def poll() -> None:
            if time.monotonic() - began > timeout:
                raise LearnerLost(f"No answer in {timeout:g} s; if normal, raise learner.timeout.")
            # A stop waits for an update, but not for one that hangs.
            if interrupts.seconds_held() > _LEAST_STOP_SECONDS + 2 * self._slowest_update:
                raise KeyboardInterrupt

        try:
            return _gather(answers, poll)
        except (LearnerLost, KeyboardInterrupt):
            self.close()
            raise


def _show(notices: Notices) -> None:
    for level, text in notices:
        log.log(level, "%s", text)


def _gather(answers: list[ray.ObjectRef], while_waiting: Callable[[], None]) -> Any:
    """The first learner's answer, once all have answered. A dead one may leave the rest stuck."""
    try:
        pending = answers
        while pending:
            done, pending = ray.wait(pending, timeout=_POLL_SECONDS)
            ray.get(done)
            if pending:
                while_waiting()
        return ray.get(answers[0])
    except RayError as error:
        if isinstance(error, RayTaskError) and is_from_user_code(error.cause):
            raise TrainingError(f"Your code failed in the learner. {error}") from None
        if isinstance(error, RayTaskError) and isinstance(error.cause, TrainingError | InputError):
            raise error.cause from None
        cause = error.cause if isinstance(error, RayTaskError) else error
        raise LearnerLost(f"{type(cause).__name__}: {str(cause).strip()[:300]}") from None
