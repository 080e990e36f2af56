"""MLflow's UI for one person: it answers only those who have the secret from the printed link.

MLflow itself listens on a socket in a private folder, and this process stands in front of it.
"""

import os
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from dist_pg.errors import TrainingError
from dist_pg.tracking import store

_FOR_ONE_HOP = "connection", "keep-alive", "transfer-encoding"
_REFUSAL = "Open the link that `dist-pg ui` has printed, with its token."


def serve(uri: str, listener: socket.socket, token: str) -> None:
    """Until Ctrl-C or SIGTERM."""
    with tempfile.TemporaryDirectory(prefix="dpg", dir="/tmp") as folder:  # Its path must be short.
        behind = Path(folder) / "mlflow"
        server = _start_mlflow(uri, behind)
        try:
            while not behind.exists():
                if server.poll() is not None:
                    raise TrainingError("MLflow's server has not started.")
                time.sleep(0.1)
            gate = _Gate(behind, token, listener.getsockname()[1])
            web.run_app(gate.app, sock=listener, print=None, access_log=None, shutdown_timeout=1)
        finally:
            with suppress(psutil.Error):
                for process in [*server.children(recursive=True), server]:
                    process.kill()
            server.wait()


def _start_mlflow(uri: str, unix_socket: Path) -> psutil.Popen:
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, where others could read a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = shlex.join(["--log-level", "warning", "--uds", str(unix_socket)])
    return psutil.Popen(
        [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--uvicorn-opts", options],
        env=store.ENVIRONMENT | dict(os.environ) | settings,
        stdout=subprocess.DEVNULL,  # It names a port, on which it does not listen.
    )


class _Gate:
    _mlflow: aiohttp.ClientSession

    def __init__(self, unix_socket: Path, token: str, port: int) -> None:
        # A browser keeps one set of cookies for all of a host's ports.
        self._unix_socket, self._token, self._cookie = unix_socket, token, f"dist-pg-{port}"
        self.app = web.Application()
        self.app.cleanup_ctx.append(self._connected)
        self.app.router.add_route("*", "/{path:.*}", self._answer)

    async def _connected(self, _: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(self._unix_socket)),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        ) as self._mlflow:
            yield

    def _admits(self, request: web.Request) -> bool:
        bearer = request.headers.get("Authorization", "").partition(" ")[2]
        offered = request.query.get("token", ""), request.cookies.get(self._cookie, ""), bearer
        # A page from another port of this machine would be sent the cookie too.
        origin = request.headers.get("Origin", f"//{request.host}").partition("//")[2]
        return origin == request.host and any(
            each.isascii() and secrets.compare_digest(each, self._token) for each in offered
        )

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        if not self._admits(request):
            raise web.HTTPForbidden(text=_REFUSAL)
        async with self._mlflow.request(
            request.method,
            request.url.without_query_params("token") if "token" in request.query else request.url,
            headers=[each for each in request.headers.items() if _is_passed_on(each[0])],
            data=request.content if request.body_exists else None,
            allow_redirects=False,
        ) as theirs:
            headers = [each for each in theirs.headers.items() if _is_passed_on(each[0])]
            answer = web.StreamResponse(status=theirs.status, headers=headers)
            answer.headers["Referrer-Policy"] = "same-origin"
            if "token" in request.query:
                answer.set_cookie(self._cookie, self._token, httponly=True, samesite="Strict")
            with suppress(ConnectionError):  # The browser has moved on.
                await answer.prepare(request)
                async for chunk in theirs.content.iter_any():
                    await answer.write(chunk)
        return answer


def _is_passed_on(header: str) -> bool:
    return header.lower() not in _FOR_ONE_HOP
