"""Joining a Ray cluster, or else starting an embedded one."""

import logging
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from dist_pg.distributed import embedded
from dist_pg.distributed.address import has_cluster
from dist_pg.errors import InputError
from dist_pg.process import interrupts
from dist_pg.process.variables import environment

TOKEN_ADVICE = (
    "refuses this machine's token. Put the cluster's in RAY_AUTH_TOKEN, with RAY_AUTH_MODE=token. "
    "For a cluster that has none, set RAY_AUTH_MODE=disabled."
)
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_DEFAULT_INLINE_BYTES = 100 * 1024


@dataclass(frozen=True)
class Connection:
    embedded: bool
    worker_variables: dict[str, str]  # to set in each worker's environment

    @property
    def inline_bytes(self) -> int:
        return embedded.INLINE_BYTES if self.embedded else _DEFAULT_INLINE_BYTES


@contextmanager
def connect(
    workers: int,
    gpus: int = 0,
    runtime_env: dict[str, Any] | None = None,
    launched: embedded.EmbeddedRay | None = None,
) -> Iterator[Connection]:
    """The caller's own Ray if it has started one, else `RAY_ADDRESS`, else an embedded one."""
    connection = Connection(embedded=False, worker_variables={})
    with ExitStack() as stack:
        if not has_cluster():
            own = launched or embedded.EmbeddedRay(workers, gpus)
            stack.callback(interrupts.deferred()(own.close))
            address = own.address()
            with _joining(stack):
                _join_embedded(address)
            connection = Connection(embedded=True, worker_variables={"HOME": str(Path.home())})
        elif not ray.is_initialized():
            with _joining(stack):
                _join(os.environ["RAY_ADDRESS"], runtime_env)
        yield connection


@contextmanager
def _joining(stack: ExitStack) -> Iterator[None]:
    stack.callback(interrupts.deferred()(ray.shutdown))
    # Also puts back the SIGTERM handler that ray.init replaces.
    with interrupts.deferred(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def _join_embedded(address: str) -> None:
    if embedded.was_imported_without_tokens():
        raise InputError(
            f"A run's own Ray needs a token, but this program has imported Ray {ray.__version__} "
            "with tokens off, as is its default. Set RAY_AUTH_MODE=token before it starts, or call "
            "ray.init() first, and the run will use your Ray."
        )
    try:
        with environment(embedded.driver_variables()):
            ray.init(address, **_QUIET)
    except AuthenticationError:
        raise InputError(
            "A run's own Ray needs a token, but this program has already used Ray with "
            "RAY_AUTH_MODE=disabled or with another token. Start it again without that, "
            "or call ray.init() first, and the run will use your Ray."
        ) from None


def _join(address: str, runtime_env: dict[str, Any] | None) -> None:
    try:
        host, _, port = address.rpartition(":")
        if port.isdigit():  # ray.init would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, runtime_env=runtime_env, **_QUIET)
    except AuthenticationError:
        raise InputError(f"The cluster at {address} {TOKEN_ADVICE}") from None
    except (OSError, RuntimeError, ValueError) as error:  # a version mismatch names both sides
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"Cannot join the Ray cluster at {address}: {cause}") from None
