"""Changing a live run: as the user says, and as its waiting suggests for what is on `auto`."""

import logging
import math
import os
from collections.abc import Mapping
from typing import Any

from dist_pg.distributed import autoscale
from dist_pg.errors import InputError
from dist_pg.planning import fit
from dist_pg.planning.choosing import for_live_change
from dist_pg.progress import advice
from dist_pg.trainer import reuse
from dist_pg.trainer.run_state import RunState

_CLUSTER_MAX_WORKERS = 64

log = logging.getLogger(__name__)


class Steering:
    def __init__(self, state: RunState) -> None:
        self._state, self._idle_cores = state, reuse.IdleCores()
        self._workers = state.config.worker_count  # what `auto` stands for at the moment
        self._reuse = 1.0

    def change(self, settings: Mapping[str, Any]) -> None:
        state, task = self._state, self._state.assignment.task
        config = for_live_change(state.config, settings, task.outline)
        if bool(config.workers) != bool(state.config.workers):
            raise InputError("workers can change to or from 0 only when the run resumes.")
        fit.require_suited(config, task)
        state.config = config
        self._reuse = min(self._reuse, reuse.most(config, task))
        self._apply(self._workers if config.workers == "auto" else config.workers)

    def follow(self, learner_waiting: float, workers_waiting: float) -> None:
        """In process nothing follows, since a run that followed a clock would not repeat."""
        state, config, pool = self._state, self._state.config, self._state.pool
        if not pool:
            return
        workers, cluster = self._workers, config.cluster
        if config.workers == "auto":
            limit = (os.cpu_count() or 1) if pool.is_embedded else _CLUSTER_MAX_WORKERS
            workers = autoscale.next_count(
                wanted=workers,
                alive=pool.alive,
                learner_waiting=learner_waiting,
                workers_waiting=workers_waiting,
                least=cluster.min_workers,
                most=cluster.max_workers or min(limit, config.useful_workers),
            )
        self._reuse = reuse.next_factor(
            self._reuse,
            most=reuse.most(config, state.assignment.task),
            busy_share=1 - learner_waiting,
            ess=state.meter.latest["weights/ess"],
            kl=state.meter.latest["policy/kl_to_behavior"],
            # A cluster has reserved the workers' cores for them.
            idle_cores=self._idle_cores.measure() if pool.is_embedded else math.inf,
            workers_waiting=workers_waiting,
        )
        self._apply(workers)

    def _apply(self, workers: int) -> None:
        state = self._state
        state.learner.config = reuse.with_reuse(state.config.changed(workers=workers), self._reuse)
        if state.pool and workers != self._workers:
            log.info("Scaling to %d workers.", workers)
            state.pool.resize(state.learner.config)
            advice.about_workers(state.learner.config)
        self._workers = workers
