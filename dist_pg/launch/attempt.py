"""One stretch of training, from a start or a checkpoint to an end, a stop or a failure."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import torch

from dist_pg import interrupts, loop
from dist_pg.config import Config
from dist_pg.envs import backends
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.launch import machine
from dist_pg.learning.learner import Learner, choose_device
from dist_pg.learning.steps import Steps
from dist_pg.policies.agent import Agent
from dist_pg.progress import advice, display
from dist_pg.progress.meter import Meter, Totals
from dist_pg.runs import checkpoints, datasets
from dist_pg.runs.checkpoints import Checkpoint
from dist_pg.runs.folder import Record, RunFolder, Status
from dist_pg.runs.tracker import Tracker
from dist_pg.sampling.sampler import Assignment
from dist_pg.sampling.seeds import Seeds
from dist_pg.sampling.sources import InProcess, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    run_id: str | None
    run_dir: str
    status: Status
    env_steps: int
    updates: int
    return_mean: float | None
    steps_per_s: float | None
    lag_mean: float | None
    ess_mean: float | None
    worker_restarts: int
    device: str


class Attempt:
    def __init__(
        self, config: Config, task: Task, number: int, checkpoint: Checkpoint | None = None
    ) -> None:
        """Builds the parts. It starts no process and writes no file."""
        seeds, device = Seeds(config.seed, number), choose_device(config.device)
        backend, self._why_backend = backends.choose(task, config.sampling.backend)
        self._config, self._assignment = config, Assignment(config, task, backend, seeds)
        with machine.cpu_threads(config.learner.threads):
            agent = Agent(task.spaces, config.policy, seeds.initial_weights())
        self._learner = Learner(
            agent, config, device, seeds.minibatches(), _guides(config, task, device)
        )
        if checkpoint:
            checkpoint.restore(self._learner)
        self._meter = Meter(checkpoint.totals if checkpoint else Totals())
        self._saved_at, self._logged_steps = time.monotonic(), -config.run.log_every

    def start_from(self, source: Checkpoint) -> None:
        """Take another run's weights and normalizers, but not its progress or its Adam state."""
        ours, theirs = self._config, f"init_from {self._config.init_from}"
        self._assignment.task.spaces.require_same(source.spaces, ours=ours.env, theirs=theirs)
        for name in ("hidden", "memory", "std", "observation_clip"):
            needed = getattr(source.config.policy, name)
            if getattr(ours.policy, name) != needed:
                raise InputError(f"{theirs} has another network; set policy.{name} to {needed}.")
        self._learner.agent.load_state_dict(source.agent().state_dict())

    def run(self, folder: RunFolder, record: Record, tracking_uri: str) -> Result:
        """Whatever ends it early is raised after saving, with the `Result` as its `result`."""
        tracker = Tracker(folder, tracking_uri, self._config, self._tags(record))
        folder.write_config(self._config)
        folder.write_record(record.model_copy(update={"status": "RUNNING"}))
        with interrupts.raising(), machine.cpu_threads(self._config.learner.threads):
            try:
                self._save(folder)
                self._train(folder, tracker)
            except BaseException as error:
                status: Status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
                vars(error)["result"] = self._finish(folder, record, tracker, status)
                raise
            return self._finish(folder, record, tracker, "FINISHED")

    def _train(self, folder: RunFolder, tracker: Tracker) -> None:
        config, learner, meter = self._config, self._learner, self._meter
        if learner.env_steps >= config.steps:
            return
        why = f" ({self._why_backend})" if self._why_backend else ""
        log.info("Training %s on %s, in %s", config.env, learner.device, folder.path)
        log.info("Sampling with %d workers on %s%s.", config.workers, self._assignment.backend, why)
        advice.before_training(config)
        with self._source(tracker) as source, display.progress(meter, config.steps) as show:

            def after_update() -> None:
                show(learner.env_steps)
                if learner.env_steps - self._logged_steps >= config.run.log_every:
                    self._log(folder)
                if time.monotonic() - self._saved_at >= config.run.checkpoint_every:
                    self._save(folder)

            try:
                loop.train(learner, source, meter, after_update)
            finally:
                # Before the workers are closed: a job's stop allows only seconds.
                with interrupts.deferred():
                    self._log(folder)
                    self._save(folder)
        advice.after_training(config, meter)

    @contextmanager
    def _source(self, tracker: Tracker) -> Iterator[Source]:
        with ExitStack() as stack:
            source: Source
            if self._config.workers:
                from dist_pg.distributed.connection import connect
                from dist_pg.distributed.pool import WorkerPool

                # A new SQLite store takes seconds, which are best spent while Ray starts. Any
                # other may read credentials from the home folder, which Ray's start replaces.
                if tracker.is_local:
                    tracker.start()
                connection = stack.enter_context(connect(self._config.workers))
                source = WorkerPool(self._assignment, connection)
            else:
                source = InProcess(self._assignment)
            tracker.start()
            yield stack.enter_context(closing(source))

    def _log(self, folder: RunFolder) -> None:
        if row := self._meter.take_row():
            folder.append_metrics(self._learner.env_steps, row)
            self._logged_steps = self._learner.env_steps

    def _save(self, folder: RunFolder) -> None:
        if self._learner.is_whole:
            spaces, totals = self._assignment.task.spaces, self._meter.totals
            checkpoints.save(Checkpoint.of(self._learner, spaces, totals), folder.checkpoints)
        self._saved_at = time.monotonic()

    def _finish(
        self, folder: RunFolder, record: Record, tracker: Tracker, status: Status
    ) -> Result:
        folder.write_record(record.model_copy(update={"status": status}))
        tracker.finish(status)
        totals = self._meter.totals
        return Result(
            run_id=tracker.run_id,
            run_dir=str(folder.path),
            status=status,
            env_steps=self._learner.env_steps,
            updates=self._learner.version,
            return_mean=totals.return_mean,
            steps_per_s=self._meter.steps_per_s,
            lag_mean=totals.lag_mean,
            ess_mean=totals.ess_mean,
            worker_restarts=totals.worker_restarts,
            device=self._learner.device.type,
        )

    def _tags(self, record: Record) -> dict[str, str]:
        return machine.versions() | {
            "attempt": str(record.attempt),
            "backend": self._assignment.backend,
            "device": self._learner.device.type,
            "steps": str(self._config.steps),
            "workers": str(self._config.workers),
        }


def _guides(config: Config, task: Task, device: torch.device) -> list[Steps]:
    if not config.guide.dataset:
        return []
    dataset = datasets.read(config.guide.dataset)
    task.spaces.require_same(dataset.spaces, ours=config.env, theirs=f"the dataset {dataset.name}")
    dataset.require_log_probs()
    memory = config.policy.memory
    return [Steps.from_episodes([each], task.spaces, memory, device) for each in dataset.episodes]
