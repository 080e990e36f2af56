"""Stopping a sweep's trials so that each saves. Ray sends them no signal, on any node."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray.exceptions import RayError

_POLL_SECONDS = 0.3
_PATIENCE_SECONDS = 80.0  # A job that is stopped has 90.


class _Roll:
    """Which trials are under way, and since when they have been told to stop."""

    def __init__(self) -> None:
        self._present: set[int] = set()
        self._stopped_at: float | None = None

    def enter(self, index: int) -> bool:
        if not self.is_stopping():
            self._present.add(index)
        return not self.is_stopping()

    def leave(self, index: int) -> None:
        self._present.discard(index)

    def is_stopping(self) -> bool:
        return self._stopped_at is not None

    def stop(self) -> bool:
        """Returns whether there is no more to wait for."""
        self._stopped_at = self._stopped_at or time.monotonic()
        return not self._present or time.monotonic() - self._stopped_at > _PATIENCE_SECONDS


class TrialStops:
    """It holds only an actor's name, so that Tune can copy it anywhere."""

    def __init__(self) -> None:
        self._name = f"dist_pg-sweep-{uuid.uuid4().hex}"

    @contextmanager
    def serving(self) -> Iterator[None]:
        """In the driver, for as long as trials run."""
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        roll: Any = ray.remote(_Roll).options(name=self._name, num_cpus=0, label_selector=here)
        actor = roll.remote()
        try:
            yield
        finally:
            ray.kill(actor)

    def stop_all(self) -> bool:
        """Call it until it returns True."""
        return self._ask("stop")

    def was_asked(self) -> bool:
        return self._ask("is_stopping")

    def leave(self, index: int) -> None:
        self._ask("leave", index)

    @contextmanager
    def taking_part(self, index: int, ask_to_stop: Callable[[], None]) -> Iterator[bool]:
        """In a trial. Gives whether it may begin."""
        has_ended = threading.Event()

        def listen() -> None:
            with suppress(RayError, ValueError):  # The sweep is gone.
                while not has_ended.wait(_POLL_SECONDS):
                    if self.was_asked():
                        ask_to_stop()

        may_begin = self._ask("enter", index)
        threading.Thread(target=listen, name="sweep-stop", daemon=True).start()
        try:
            yield may_begin
        finally:
            has_ended.set()
            self.leave(index)

    def _ask(self, method: str, *arguments: int) -> bool:
        return bool(ray.get(getattr(ray.get_actor(self._name), method).remote(*arguments)))
