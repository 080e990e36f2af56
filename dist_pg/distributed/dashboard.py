"""Requests to a Ray dashboard's HTTP interface.

Ray's own client has no timeout, and gives up at the first blink of a forwarded port.
"""

import os
import time
from pathlib import Path
from typing import Any

import requests

from dist_pg.errors import TrainingError

_TRIES = 10
_REQUEST_SECONDS = 120
_RETRY_SECONDS = 2.0


class Dashboard:
    def __init__(self, url: str) -> None:
        self._url, token = url, _token()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def ask(self, path: str, method: str = "GET", **options: Any) -> requests.Response:
        """Only what changes nothing is tried again."""
        for tries_left in reversed(range(_TRIES if method == "GET" else 1)):
            try:
                return self.ask_once(path, method, **options)
            except requests.RequestException:
                time.sleep(_RETRY_SECONDS if tries_left else 0)
        raise TrainingError(f"The dashboard at {self._url} stopped answering. Its jobs go on.")

    def ask_once(self, path: str, method: str = "GET", **options: Any) -> requests.Response:
        options.setdefault("timeout", _REQUEST_SECONDS)
        return requests.request(method, self._url + path, headers=self._headers, **options)

    def json(self, path: str, method: str = "GET", **options: Any) -> Any:
        if not (reply := self.ask(path, method, **options)).ok:
            raise TrainingError(f"The dashboard at {self._url} refuses: {reply.text[-200:]}")
        return reply.json()


def _token() -> str | None:
    """From the three places that Ray documents, in its order."""
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return None
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
    return os.environ.get("RAY_AUTH_TOKEN") or (file.read_text().strip() if file.exists() else None)
