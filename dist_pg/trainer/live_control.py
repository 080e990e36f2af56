"""A live run's contact with the outside: it reports its state, and obeys requests.

`scale` and `stop` come as files in the run's folder, and a callback's changes as calls. Every few
seconds it also lets `autoscale` and `reuse` judge who has waited.
"""

import logging
import math
import os
import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from dist_pg.config import Config, changes
from dist_pg.distributed import autoscale
from dist_pg.errors import InputError, TrainingError
from dist_pg.learning.interface import BaseLearner
from dist_pg.progress import advice
from dist_pg.progress.meter import Meter
from dist_pg.sampling.sources import Source
from dist_pg.storage import locations
from dist_pg.storage.run_folder import RunFolder, Status
from dist_pg.storage.status_report import LOG_PREFIX, StatusReport
from dist_pg.tracking.tracker import Tracker
from dist_pg.trainer import reuse

if TYPE_CHECKING:
    from dist_pg.distributed.pool import WorkerPool

_TICK_SECONDS = 0.5
_REPORT_SECONDS = 5.0
_CLUSTER_MAX_WORKERS = 64

log = logging.getLogger(__name__)


class LiveControl:
    def __init__(
        self,
        config: Config,
        learner: BaseLearner,
        meter: Meter,
        folder: RunFolder,
        tracker: Tracker,
        attempt: int,
        replay_bytes: int,
    ) -> None:
        self.config = config  # as `scale` and callbacks have changed it
        self.learner = learner
        self.source: Source
        self.pool: WorkerPool | None = None  # the source, if that has workers
        self._meter, self._folder, self._tracker, self._attempt = meter, folder, tracker, attempt
        self._ticked_at = self._reported_at = self._judged_at = -math.inf
        self._reported: object = None
        self._has_shown_link = False
        self._scale_requests = 0
        self._workers = config.worker_count  # what `auto` stands for at the moment
        self._reuse, self._idle_cores = 1.0, reuse.IdleCores()
        self._reuse_that_fits = reuse.most_that_fits(config, replay_bytes)
        self._waiting: tuple[float, float] | None = None

    def tick(self) -> None:
        """Call often: after each update, and while waiting for workers or learners."""
        now = time.monotonic()
        if now - self._ticked_at < _TICK_SECONDS:
            return
        self._ticked_at = now
        if self._tracker.superseded:
            raise TrainingError("A later attempt has taken this run over, so this one stops.")
        if self._folder.take_request("stop"):
            raise KeyboardInterrupt
        if self.pool and (wanted := self._folder.take_request("scale")):
            self._scale_requests += 1
            try:
                self.change({"workers": wanted})
            except InputError as error:
                log.warning("The run cannot scale as it was asked to: %s", error)
        if now - self._judged_at >= _REPORT_SECONDS and (shares := self._meter.take_waiting()):
            self._judged_at, self._waiting = now, shares
            self._autoscale(*shares)
            self._adjust_reuse(learner_waiting=shares[0])
        self.report("RUNNING")

    def change(self, settings: Mapping[str, Any]) -> None:
        config = changes.live(self.config, settings)
        if bool(config.workers) != bool(self.config.workers):
            raise InputError("workers can change to or from 0 only when the run resumes.")
        self.config = config
        self._reuse = min(self._reuse, config.learner.max_reuse)
        self._configure_learner()
        if config.workers not in ("auto", self._workers):
            self._resize(config.worker_count)

    def set_env(self, attributes: Mapping[str, Any]) -> None:
        self.source.set_env(attributes)

    def report(self, status: Status) -> None:
        """At once when something has changed, and otherwise every few seconds."""
        alive = self.pool.alive if self.pool and status == "RUNNING" else 0
        wanted, tracker = self._workers, self._tracker
        essentials = status, alive, wanted, self._scale_requests, tracker.opened, tracker.run_id
        if essentials == self._reported and time.monotonic() - self._reported_at < _REPORT_SECONDS:
            return
        if tracker.url and not (self._has_shown_link or locations.in_job()):
            self._has_shown_link = True
            log.info("The curves are at %s", tracker.url)
        self._reported, self._reported_at = essentials, time.monotonic()
        meter = self._meter
        tracker.report = StatusReport(
            run_id=tracker.run_id,
            run_dir=str(self._folder.path),
            status=status,
            attempt=self._attempt,
            env_steps=self.learner.env_steps,
            steps=self.config.steps,
            workers=alive,
            workers_wanted=wanted,
            scale_requests=self._scale_requests,
            worker_restarts=meter.totals.worker_restarts,
            return_mean=meter.totals.return_mean,
            steps_per_s=meter.steps_per_s,
            lag=meter.latest.get("lag/mean"),
            ess=meter.latest.get("weights/ess"),
            bottleneck=advice.bottleneck(*self._waiting) if self._waiting and wanted else None,
            mlflow_url=tracker.url,
        )
        self._folder.write_report(tracker.report)
        if locations.in_job():  # the log is all that the dashboard can show a client
            print(f"{LOG_PREFIX}{tracker.report.model_dump_json()}", file=sys.stderr, flush=True)

    def _autoscale(self, learner_waiting: float, workers_waiting: float) -> None:
        if not self.pool or self.config.workers != "auto":
            return
        least, wanted = self.config.cluster.min_workers, self._workers
        default_most = (os.cpu_count() or 1) if self.pool.is_embedded else _CLUSTER_MAX_WORKERS
        count = autoscale.next_count(
            wanted=wanted,
            alive=self.pool.alive,
            learner_waiting=learner_waiting,
            workers_waiting=workers_waiting,
            least=least,
            most=self.config.cluster.max_workers or min(default_most, self.config.useful_workers),
        )
        if count != wanted:
            self._resize(count)

    def _adjust_reuse(self, learner_waiting: float) -> None:
        """In process it stays as set, since a run that followed a clock would not repeat."""
        most = min(self.config.learner.max_reuse, self._reuse_that_fits)
        if not self.pool or most == 1:
            return
        latest = self._meter.latest
        self._reuse = reuse.next_factor(
            self._reuse,
            most=most,
            busy_share=1 - learner_waiting,
            ess=latest["weights/ess"],
            kl=latest["policy/kl_to_behavior"],
            # A cluster has reserved the workers' cores for them.
            idle_cores=self._idle_cores.measure() if self.pool.is_embedded else math.inf,
        )
        self._configure_learner()

    def _configure_learner(self) -> None:
        """The learner's config is the run's, with the workers and the reuse of the moment."""
        self.learner.config = reuse.with_reuse(
            self.config.changed(workers=self._workers), self._reuse
        )

    def _resize(self, count: int) -> None:
        assert self.pool
        log.info("Scaling to %d workers.", count)
        self._workers = count
        self._configure_learner()
        self.pool.resize(self.learner.config)
        advice.before_training(self.learner.config)
