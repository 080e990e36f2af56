"""A worker's seat: its node and its GPU, which an evaluation and a learner may share with it.

Only one of them reserves it. If each did, they would wait for ever where workers hold every GPU.
"""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
import ray
from ray.exceptions import RayError

from dist_pg.config import Config
from dist_pg.errors import TrainingError
from dist_pg.process import child_process, user_code

T = TypeVar("T")
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Seat:
    node: str
    gpus: str | None  # as `VISIBLE_GPUS` lists them

    @classmethod
    def here(cls) -> "Seat":
        return cls(ray.get_runtime_context().get_node_id(), os.environ.get(VISIBLE_GPUS))

    @property
    def options(self) -> dict[str, Any]:
        """For a task or an actor."""
        return {"num_cpus": 0, "label_selector": {"ray.io/node-id": self.node}}

    def take(self) -> None:
        """In that task or actor, before anything uses CUDA."""
        if self.gpus is not None:
            os.environ[VISIBLE_GPUS] = self.gpus


def needs_of_a_worker(config: Config) -> dict[str, Any]:
    cluster = config.cluster
    return {
        "num_cpus": cluster.cpus_per_worker,
        "num_gpus": cluster.gpus_per_worker,
        "memory": cluster.memory_per_worker,
    }


def call(
    work: Callable[[], T],
    config: Config,
    folders: Sequence[str],
    seat: Seat | None = None,
    *,
    cancel: threading.Event | None = None,
    while_waiting: Callable[[], None] = lambda: None,
    **limits: Any,
) -> T:
    """`child_process.call` at a worker's seat; with none, wherever Ray finds room for a worker."""
    options = seat.options if seat else needs_of_a_worker(config)
    # One call for each process, or a later task would inherit the seat's GPUs.
    remote = ray.remote(max_calls=1, max_retries=0, **options)(_in_a_child)
    variables = config.cluster.public_variables | limits.pop("variables", {})
    answer = remote.remote(cloudpickle.dumps(work), list(folders), seat, variables, limits)
    try:
        while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
            if cancel and cancel.is_set():
                raise child_process.TookTooLong("it was cancelled")
            if seat and not any(x["NodeID"] == seat.node and x["Alive"] for x in ray.nodes()):
                raise TrainingError("its node was lost")
            while_waiting()
        found = ray.get(answer)
    except RayError as error:
        raise TrainingError(f"{type(error).__name__}: {str(error).strip()[-300:]}") from None
    except BaseException:
        ray.cancel(answer)  # With `force`, Ray's driver can crash.
        raise
    if isinstance(found, TrainingError):
        raise found
    return cloudpickle.loads(found)


def _in_a_child(
    work: bytes, folders: list[str], seat: Seat | None, variables: dict[str, str], limits: Any
) -> bytes | TrainingError:
    """The work stays serialized until the modules that it names can be imported."""
    if seat:
        seat.take()

    def unpacked() -> bytes:
        with user_code.importing_from(folders):
            return cloudpickle.dumps(cloudpickle.loads(work)())

    try:
        return child_process.call(unpacked, variables=variables, **limits)
    except TrainingError as error:
        return error
