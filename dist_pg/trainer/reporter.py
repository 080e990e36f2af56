"""A live run's status: for `dist-pg status`, for MLflow's heartbeat and for a job's log."""

import logging
import math
import sys
import time

from dist_pg.progress import advice
from dist_pg.storage import locations
from dist_pg.storage.run_folder import RunFolder, Status
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport
from dist_pg.tracking.tracker import Tracker
from dist_pg.trainer.run_state import RunState

_REPORT_SECONDS = 5.0

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, state: RunState, folder: RunFolder, tracker: Tracker) -> None:
        self._state, self._folder, self._tracker = state, folder, tracker
        self._reported: object = None
        self._reported_at, self._has_shown_link = -math.inf, False
        self._scale_requests = 0

    def count_scale_request(self) -> None:
        """`dist-pg scale` waits for this."""
        self._scale_requests += 1

    def report(self, status: Status) -> None:
        """At once when something has changed, and otherwise every few seconds."""
        state, tracker, meter = self._state, self._tracker, self._state.meter
        alive = state.pool.alive if state.pool and status == "RUNNING" else 0
        wanted, waiting = state.learner.config.worker_count, meter.recent_waiting
        essentials = status, alive, wanted, self._scale_requests, tracker.opened, tracker.run_id
        if essentials == self._reported and time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        if tracker.url and not (self._has_shown_link or locations.in_job()):
            self._has_shown_link = True
            log.info("The curves are at %s", tracker.url)
        self._reported, self._reported_at = essentials, time.monotonic()
        tracker.report = StatusReport(
            run_id=tracker.run_id,
            run_dir=str(self._folder.path),
            status=status,
            attempt=state.assignment.seeds.attempt,
            env_steps=state.learner.env_steps,
            steps=state.config.steps,
            workers=alive,
            workers_wanted=wanted,
            scale_requests=self._scale_requests,
            worker_restarts=meter.totals.worker_restarts,
            return_mean=meter.totals.return_mean,
            steps_per_s=meter.steps_per_s,
            lag=meter.latest.get("lag/mean"),
            ess=meter.latest.get("weights/ess"),
            bottleneck=advice.bottleneck(*waiting) if waiting and wanted else None,
            mlflow_url=tracker.url,
        )
        self._folder.write_report(tracker.report)
        if locations.in_job():  # the log is all that the dashboard can show a client
            print(f"{LOG_PREFIX}{tracker.report.model_dump_json()}", file=sys.stderr, flush=True)
