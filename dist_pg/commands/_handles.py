"""One way to ask a live run and to instruct it, whether it is in a folder here or is a job."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dist_pg.errors import InputError, TrainingError
from dist_pg.storage import locations
from dist_pg.storage.live_folder import Request
from dist_pg.storage.run_folder import RunFolder, Status
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport
from dist_pg.storage.sweep_folder import SweepFolder
from dist_pg.tracking import lookup, registry, store
from dist_pg.tracking.mlflow_run import MlflowRun

if TYPE_CHECKING:
    from dist_pg.distributed.jobs import Jobs

_POLL_SECONDS = 0.3
_PATIENCE_SECONDS = 180
_TAIL_LINES = 50
# Of a job whose log has no report.
_RUN_STATUS: dict[str, Status] = {"SUCCEEDED": "FINISHED", "STOPPED": "KILLED", "FAILED": "FAILED"}


class Handle(ABC):
    @abstractmethod
    def report(self) -> StatusReport: ...

    @abstractmethod
    def log(self, follow: bool) -> Iterator[str]: ...

    @abstractmethod
    def request(self, name: Request, text: str) -> None: ...

    def wait_for(self, done: Callable[[StatusReport], bool]) -> StatusReport:
        """Until its report meets `done`, or the run has ended."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (report := self.report()).status == "RUNNING" and not done(report):
            if time.monotonic() > deadline:
                raise TrainingError(f"The run has not answered in {_PATIENCE_SECONDS} s.")
            time.sleep(_POLL_SECONDS)
        return report


class InFolder(Handle):
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder

    def report(self) -> StatusReport:
        owned, report = self._folder.is_owned, self._folder.read_report()
        return (
            report.model_copy(update={"status": "RUNNING"}) if owned else report.without_process()
        )

    def log(self, follow: bool) -> Iterator[str]:
        if not self._folder.log_file.exists():
            return
        with self._folder.log_file.open(encoding="utf-8", errors="replace") as file:
            going = True
            while going:
                going = follow and self._folder.is_owned
                yield from (line.rstrip("\n") for line in file)
                if going:
                    time.sleep(_POLL_SECONDS)

    def request(self, name: Request, text: str) -> None:
        self._folder.request(name, text)


class OfSweep(Handle):
    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder

    def report(self) -> StatusReport:
        is_live, plan = self._folder.is_owned, self._folder.read()
        trials = (RunFolder(self._folder.trial(index)) for index in range(len(plan.trials)))
        reports = [trial.read_report() for trial in trials if trial.exists]
        statuses = [report.status for report in reports]
        status: Status = "FAILED" if "FAILED" in statuses else "KILLED"
        if is_live or statuses.count("FINISHED") == len(plan.trials):
            status = "RUNNING" if is_live else "FINISHED"
        steps = sum(report.env_steps for report in reports)
        return StatusReport(
            run_id=plan.run_id, run_dir=str(self._folder.path), status=status, env_steps=steps
        )

    def log(self, follow: bool) -> Iterator[str]:
        raise InputError(f"Each run of a sweep has its own log, such as {self._folder.trial(0)}.")

    def request(self, name: Request, text: str) -> None:
        self._folder.request(name, text)


class InMlflow(Handle):
    """A run on another machine, of which only the heartbeat can be seen."""

    def __init__(self, run: MlflowRun) -> None:
        self._run = run

    def report(self) -> StatusReport:
        return lookup.report_of(self._run)

    def log(self, follow: bool) -> Iterator[str]:
        raise self._elsewhere()

    def request(self, name: Request, text: str) -> None:
        raise self._elsewhere()

    def _elsewhere(self) -> InputError:
        return InputError(
            f"Run {self._run.id} is not on this machine; give its cluster's --address."
        )


class InJob(Handle):
    def __init__(self, jobs: "Jobs", job_id: str) -> None:
        self._jobs, self.job_id = jobs, job_id

    def report(self) -> StatusReport:
        of_job = self._jobs.details(self.job_id).status
        ended = of_job.is_terminal()
        unknown = StatusReport(run_dir="", status=_RUN_STATUS.get(of_job.value, "RUNNING"))
        report = self._last_report() or unknown
        return (
            report.without_process() if ended else report.model_copy(update={"status": "RUNNING"})
        )

    def _last_report(self) -> StatusReport | None:
        """From the log's end, and further back only where much else has been printed since."""
        count = _TAIL_LINES
        while True:
            lines = self._jobs.log(self.job_id, last=count)
            report = next(filter(None, map(StatusReport.from_log_line, reversed(lines))), None)
            if report or len(lines) < count:
                return report
            count *= 10

    def log(self, follow: bool) -> Iterator[str]:
        jobs = self._jobs
        lines = jobs.follow(self.job_id) if follow else jobs.log(self.job_id)
        return (line for line in lines if not line.startswith(LOG_PREFIX))

    def request(self, name: Request, text: str) -> None:
        run_dir = self.report().run_dir
        if name == "stop" and (self._jobs.allows_time_to_stop(self.job_id) or not run_dir):
            self._jobs.stop(self.job_id)
        else:
            file = RunFolder(Path()).request_file(name).name
            self._jobs.write_beside_driver(self.job_id, f"{run_dir}/{file}", text)


def find(run: str, *, address: str | None, tracking_uri: str | None) -> Handle:
    """On a cluster, `run` is a run id or a job id."""
    if (sweep := SweepFolder(Path(run))).exists and not address:
        return OfSweep(sweep)
    if registry.is_model(run):
        run = lookup.in_mlflow(run, store.choose_uri(tracking_uri)).id
    is_folder = RunFolder(Path(run).expanduser()).exists
    if url := address or (None if is_folder else dashboard_from_environment()):
        jobs = _jobs(url)
        found = [job for job in jobs if job.job_id == run]
        found = found or [job for job in jobs if job.report().run_id == run]
        if found:  # the latest attempt, which a refused resume is not
            return max(found, key=lambda job: job.report().attempt)
        if address:
            raise InputError(f"No job at {url} has the run id or job id {run}.")
    located = lookup.locate(run, tracking_uri)
    return InFolder(located) if isinstance(located, RunFolder) else InMlflow(located)


def everything(address: str | None) -> list[Handle]:
    if url := address or dashboard_from_environment():
        return [*_jobs(url)]
    return [
        InFolder(RunFolder(manifest.parent))
        for manifest in sorted(locations.runs_folder().glob("*/run.json"))
    ]


def dashboard_from_environment() -> str | None:
    address = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS", "")
    return address if address.startswith(("http://", "https://")) else None


def _jobs(url: str) -> list[InJob]:
    from dist_pg.distributed.jobs import Jobs

    jobs = Jobs(url)
    return [InJob(jobs, str(job.submission_id)) for job in jobs.ours()]
