"""Joining a Ray cluster, or else starting an embedded one."""

import os
import socket
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from dist_pg.distributed import embedded
from dist_pg.errors import InputError
from dist_pg.process import interrupts

TOKEN_ADVICE = (
    "wants a token, and this machine has none or another. Put the cluster's in RAY_AUTH_TOKEN."
)
_DEFAULT_INLINE_BYTES = 100 * 1024


@dataclass(frozen=True)
class Connection:
    embedded: bool
    worker_variables: dict[str, str]  # to set in each worker's environment

    @property
    def inline_bytes(self) -> int:
        return embedded.INLINE_BYTES if self.embedded else _DEFAULT_INLINE_BYTES


@dataclass(frozen=True)
class EarlyStart:
    """An embedded Ray that was started before the attempt that will use it."""

    connection: Connection
    ending: ExitStack

    def take_over(self, stack: ExitStack) -> Connection:
        stack.enter_context(self.ending.pop_all())
        return self.connection


def start_early(
    workers: int, stack: ExitStack, meanwhile: Callable[[], object]
) -> EarlyStart | None:
    """None on a cluster, and where Ray does not start: the attempt tries again, and says why."""
    if not has_cluster():
        ending = stack.enter_context(ExitStack())
        with suppress(Exception):
            return EarlyStart(ending.enter_context(connect(workers, meanwhile=meanwhile)), ending)
    return None


def has_cluster() -> bool:
    """Whether `connect` will join a Ray that is already there."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address and not ray.is_initialized():
        raise InputError(
            f"RAY_ADDRESS is {address}, which is no address for a driver. "
            "Use `dist-pg submit`, or unset it to train on this machine."
        )
    return ray.is_initialized() or address != "local"


@contextmanager
def connect(
    workers: int,
    gpus: int = 0,
    runtime_env: dict[str, Any] | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Connection]:
    """The caller's own Ray if it has started one, else `RAY_ADDRESS`, else an embedded one.

    `meanwhile` is work for the time that an embedded one takes to start.
    """
    connection = Connection(embedded=False, worker_variables={})
    with ExitStack() as stack:
        if not ray.is_initialized():
            leftovers = stack.enter_context(ExitStack())  # These go once Ray has ended.
            stack.callback(_shut_down)
            # Also puts back the SIGTERM handler that ray.init replaces.
            with interrupts.deferred(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if has_cluster():
                    _join(os.environ["RAY_ADDRESS"], runtime_env)
                else:
                    embedded.start(workers, gpus, leftovers, meanwhile)
                    connection = Connection(True, worker_variables={"HOME": str(Path.home())})
        yield connection


def _join(address: str, runtime_env: dict[str, Any] | None) -> None:
    try:
        host, _, port = address.rpartition(":")
        if port.isdigit():  # ray.init would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, runtime_env=runtime_env, **embedded.QUIET)
    except AuthenticationError:
        raise InputError(f"The cluster at {address} {TOKEN_ADVICE}") from None
    except (OSError, RuntimeError, ValueError) as error:  # a version mismatch names both sides
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"Cannot join the Ray cluster at {address}: {cause}") from None


def _shut_down() -> None:
    with interrupts.deferred():
        ray.shutdown(wait_for_processes=True)
