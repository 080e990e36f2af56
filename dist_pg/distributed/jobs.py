"""Ray's Jobs API, for a client that knows nothing but the dashboard's URL."""

import itertools
import logging
import queue
import shlex
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import requests
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from dist_pg.distributed.connection import TOKEN_ADVICE
from dist_pg.distributed.dashboard import Dashboard
from dist_pg.errors import InputError, TrainingError
from dist_pg.process.variables import environment
from dist_pg.version import series

OLDEST_RAY, OLDEST_PYTHON = "2.54", "3.11"  # as in pyproject.toml
_STOP_WAIT = "RAY_JOB_STOP_WAIT_TIME_S"
_STOP_SECONDS = 90  # Ray's 3 s are too few to send the last checkpoint
_LOG_TRIES, _STREAM_TRIES = 3, 40
_POLL_SECONDS = 0.5
_HELPER_SECONDS = 120
_ALL_LINES = -1


class Jobs:
    def __init__(self, address: str) -> None:
        self.url = (address if "://" in address else f"http://{address}").rstrip("/")
        if not self.url.startswith(("http://", "https://")):
            raise InputError(f"--address takes the dashboard's URL, not {address}.")
        self._dashboard = Dashboard(self.url)
        try:
            reply = self._dashboard.ask_once("/api/version", timeout=10)
            if reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise InputError(f"The cluster at {self.url} {TOKEN_ADVICE}")
            self._ray_version = reply.json()["ray_version"]
        except (requests.RequestException, KeyError, TypeError):
            raise InputError(f"No Ray dashboard answers at {self.url}.") from None

    def require_supported_versions(self) -> None:
        """They need not be this machine's: a job takes source code along, and no pickle."""
        python = self._dashboard.json("/api/v0/cluster_metadata")["data"]["pythonVersion"]
        if series(self._ray_version) < series(OLDEST_RAY) or series(python) < series(OLDEST_PYTHON):
            raise InputError(
                f"The cluster runs Ray {self._ray_version} on Python {python}. dist_pg needs Ray "
                f"{OLDEST_RAY} and Python {OLDEST_PYTHON}, or later ones."
            )

    def submit(
        self,
        arguments: list[str],
        *,
        files: dict[str, Any],
        pip: list[str],
        variables: dict[str, str],
    ) -> str:
        """With no entrypoint resources the driver stays on the head, which is never spot."""
        runtime_env: dict[str, Any] = {
            **files,
            "env_vars": {_STOP_WAIT: str(_STOP_SECONDS), **variables},
            **({"pip": pip} if pip else {}),
        }
        entrypoint = shlex.join(["python", "-m", "dist_pg", *arguments])
        # Only Ray's own client can upload. It lets this variable override the address given.
        with environment({"RAY_API_SERVER_ADDRESS": self.url}), _without_rays_chatter():
            try:
                client = JobSubmissionClient(self.url)
                return client.submit_job(entrypoint=entrypoint, runtime_env=runtime_env)
            except OSError as error:
                raise TrainingError(f"The dashboard at {self.url} took no job: {error}") from None

    def ours(self) -> list[JobDetails]:
        """The jobs that run dist_pg, however they were submitted. Newest first."""
        found = [
            job
            for job in map(JobDetails.model_validate, self._dashboard.json("/api/jobs/"))
            if job.submission_id
            and "dist_pg" in job.entrypoint.replace("-", "_")
            and not (job.metadata or {}).get("helper")
        ]
        return sorted(found, key=lambda job: job.start_time or 0, reverse=True)

    def details(self, job_id: str) -> JobDetails:
        return JobDetails.model_validate(self._dashboard.json(f"/api/jobs/{job_id}"))

    def has_ended(self, job_id: str) -> bool:
        return self.details(job_id).status.is_terminal()

    def log(self, job_id: str, last: int = _ALL_LINES) -> list[str]:
        """By the state API, since the Jobs API reads the whole file and fails on a stray byte.

        It is empty while the job has no node yet, and once that node is gone.
        """
        job = self.details(job_id)
        if not job.driver_node_id:
            return []
        for tries_left in reversed(range(_LOG_TRIES)):
            if reply := self._open_log(job, "file", lines=last):
                return reply.content.decode(errors="replace").splitlines()
            time.sleep(_POLL_SECONDS if tries_left else 0)
        if job.status == JobStatus.RUNNING:
            raise TrainingError(f"The node of job {job_id} gives no log at the moment; try again.")
        return []

    def follow(self, job_id: str) -> Iterator[str]:
        """The log's lines from its start until the job ends, across a dropped connection too."""
        seen = failures = 0
        while not (job := self.details(job_id)).status.is_terminal():
            if job.status == JobStatus.RUNNING:
                # Each connection starts at the log's first line.
                for line in itertools.islice(self._stream(job), seen, None):
                    seen, failures = seen + 1, 0
                    yield line
                failures += 1
            if failures > _STREAM_TRIES:
                raise TrainingError(f"The dashboard at {self.url} gives no log. The job goes on.")
            time.sleep(_POLL_SECONDS)
        yield from self.log(job_id)[seen:]

    def _stream(self, job: JobDetails) -> Iterator[str]:
        """Whole lines, until the connection drops or the job ends. Ray itself never hangs up."""
        chunks: queue.Queue[bytes] = queue.Queue()

        def read() -> None:
            with suppress(requests.RequestException):
                reply = self._open_log(job, "stream", lines=_ALL_LINES, interval=_POLL_SECONDS)
                for chunk in reply.iter_content(None) if reply else ():
                    chunks.put(chunk)
            chunks.put(b"")

        threading.Thread(target=read, name="job-log", daemon=True).start()
        unfinished = b""
        while True:
            try:
                chunk = chunks.get(timeout=2 * _POLL_SECONDS)
            except queue.Empty:
                if self.has_ended(str(job.submission_id)):
                    return
                continue
            if not chunk:
                return
            whole, line_end, unfinished = (unfinished + chunk).rpartition(b"\n")
            yield from (whole + line_end).decode(errors="replace").splitlines()

    def _open_log(self, job: JobDetails, kind: str, **options: float) -> requests.Response | None:
        query = {"submission_id": job.submission_id, "node_id": job.driver_node_id, **options}
        path = f"/api/v0/logs/{kind}"
        if kind == "file":
            reply = self._dashboard.ask(path, params=query)
        else:  # `follow` opens a stream again by itself.
            reply = self._dashboard.ask_once(path, params=query, stream=True)
        return reply if reply.ok else None

    def write_beside_driver(self, job_id: str, path: str, text: str) -> None:
        """The dashboard cannot call into a job, but it can run a shell on the job's node."""
        node = self.details(job_id).driver_node_id
        request = {
            "entrypoint": f"echo {shlex.quote(text)} > {shlex.quote(path)}",
            "entrypoint_label_selector": {"ray.io/node-id": str(node)},
            "metadata": {"helper": job_id},
        }
        helper = self._dashboard.json("/api/jobs/", "POST", json=request)["submission_id"]
        self.wait(helper, _HELPER_SECONDS)
        succeeded = self.details(helper).status == JobStatus.SUCCEEDED
        output = "" if succeeded else " ".join(self.log(helper))
        self._dashboard.json(f"/api/jobs/{helper}", "DELETE")
        if not succeeded:
            raise TrainingError(f"Could not reach job {job_id}: {output.strip()[-200:]}")

    def allows_time_to_stop(self, job_id: str) -> bool:
        return _STOP_WAIT in (self.details(job_id).runtime_env or {}).get("env_vars", {})

    def stop(self, job_id: str) -> None:
        self._dashboard.json(f"/api/jobs/{job_id}/stop", "POST")

    def wait(self, job_id: str, seconds: float = 2 * _STOP_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not self.has_ended(job_id):
            if time.monotonic() > deadline:
                raise TrainingError(f"Job {job_id} has not ended after {seconds:g} s.")
            time.sleep(_POLL_SECONDS)


@contextmanager
def _without_rays_chatter() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
