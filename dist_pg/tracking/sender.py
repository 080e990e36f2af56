"""A thread that keeps sending one kind of thing, so that it waits for no other kind."""

import threading
from collections.abc import Callable

_SEND_SECONDS, _LAST_SEND_SECONDS = 4.0, 1.0


class Sender:
    def __init__(
        self, name: str, send: Callable[[], bool], on_failure: Callable[[Exception | None], None]
    ) -> None:
        """`send` returns whether that was the last of it. `on_failure` gets None on recovery."""
        self.is_failing = self.is_done = False
        self._send, self._on_failure = send, on_failure
        self._pause, self._is_stopped = _SEND_SECONDS, False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"mlflow-{name}", daemon=True)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def wake(self) -> None:
        self._wake.set()

    def hurry(self) -> None:
        self._pause = _LAST_SEND_SECONDS
        self.wake()

    def stop(self) -> None:
        self._is_stopped = True
        self.wake()

    def _run(self) -> None:
        while not (self.is_done or self._is_stopped):
            self._wake.clear()
            error = self._try()
            if error and not self.is_failing:
                error = self._try()  # A healthy server may just have closed an idle connection.
            if self.is_failing != (error is not None):
                self.is_failing = error is not None
                self._on_failure(error)
            if not self.is_done:
                self._wake.wait(self._pause)

    def _try(self) -> Exception | None:
        try:
            self.is_done = self._send()
        except Exception as error:  # Whatever MLflow does, training goes on.
            return error
        return None
