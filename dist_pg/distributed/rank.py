"""A learner in a process of its own, with its own workers. Their batches reach nobody else."""

import dataclasses
import logging
import logging.handlers
import os
import socket
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil
import ray
import torch
import torch.distributed
from threadpoolctl import threadpool_limits

from dist_pg.config import Config
from dist_pg.config.settings import Changes
from dist_pg.distributed.feed import OwnFeed
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.pool import WorkerPool
from dist_pg.distributed.seats import Seat
from dist_pg.distributed.staffing import Staffing
from dist_pg.experience.batch import Batch
from dist_pg.experience.snapshot import Opponent, Snapshot
from dist_pg.learning.devices import choose_device, fastest_device
from dist_pg.learning.interface import LearnerState
from dist_pg.learning.learner import Learner
from dist_pg.policies.networks import ActorCritic
from dist_pg.process import user_code
from dist_pg.process.ranks import Ranks
from dist_pg.progress.receipt import Receipt, merged
from dist_pg.spaces import Spaces
from dist_pg.spaces.mirror import Mirror

log = logging.getLogger(__name__)

Notices = list[tuple[int, str]]  # level and text


@dataclass(frozen=True)
class Blueprint:
    policies: Mapping[str, Spaces]
    seed: int
    guides: Sequence[Batch[np.ndarray]]
    module_folders: Sequence[str] = ()
    mirror: Mirror | None = None


class News(NamedTuple):
    """What has changed in the driver since its last call."""

    settings: Changes | None = None
    env: tuple[dict[str, Any], int] | None = None  # attributes to set, and the revision
    begins_a_round: bool = False
    opponent: Opponent | None = None  # for that round


class RemoteLearner:
    def __init__(self) -> None:
        # What is logged here goes back with each answer, or the user would never see it.
        self._logged = logging.handlers.BufferingHandler(capacity=1000)
        logging.getLogger("dist_pg").addHandler(self._logged)
        logging.getLogger("dist_pg").setLevel(logging.INFO)

    def placed(self, folders: Sequence[str]) -> None:
        """Answers once Ray has found room for this learner. `folders` hold the user's modules."""
        self._is_given_a_gpu = bool(ray.get_gpu_ids())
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
    ) -> tuple[str, bool, Notices]:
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
        return device.type, spares_gpu, self._take_notices()

    def hire(self, hiring: Hiring, *, shares_its_seat: bool) -> None:
        hiring = dataclasses.replace(hiring, spare_seat=Seat.here() if shares_its_seat else None)
        self._pool = WorkerPool(hiring, self._learner.config)
        self._feed = OwnFeed(self._learner, self._pool)
        self._receiver = ThreadPoolExecutor(1)
        self._receiving: Future[None] | None = None

    def gather(
        self, news: News, steps: int, seconds: float
    ) -> tuple[list[Receipt], Staffing, Notices]:
        """Up to so many more steps for the next update, in about so many seconds at most."""
        self._follow(news)
        deliveries = self._pool.deliveries(self._feed.snapshot, seconds)
        receipts = merged(list(self._feed.take(deliveries, steps)))
        return receipts, self._pool.staffing, self._take_notices()

    def update(self, news: News) -> tuple[dict[str, float], int, Notices]:
        """The metrics, and the run's steps so far. The next batches are received meanwhile."""
        self._follow(news)
        has_learned = threading.Event()
        ahead = self._pool.receive_ahead
        self._receiving = self._receiver.submit(ahead, self._feed.snapshot, has_learned.is_set)
        try:
            return self._feed.update(), self._learner.env_steps, self._take_notices()
        finally:
            has_learned.set()

    def snapshot(self) -> Snapshot:
        return self._learner.snapshot()

    def state(self) -> LearnerState | None:
        return self._learner.state()

    def close(self) -> None:
        self._receiver.shutdown()
        self._pool.close()

    def _follow(self, news: News) -> None:
        if self._receiving:
            self._receiving.result()  # What has failed there is raised here, between updates.
        if news.settings:
            before = self._learner.config
            self._learner.config = config = before.with_changes(news.settings)
            if config.worker_count != before.worker_count:
                self._pool.resize(config)
        if news.env:
            self._pool.set_env(*news.env)
        if news.begins_a_round:
            self._feed.begin(news.opponent)

    def _take_notices(self) -> Notices:
        records = self._logged.buffer
        taken = [records.pop(0) for _ in range(len(records))]  # The receiver may be adding one.
        return [(record.levelno, record.getMessage()) for record in taken]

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
