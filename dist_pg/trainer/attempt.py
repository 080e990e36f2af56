"""One stretch of training, from a start or a checkpoint to an end, a stop or a failure."""

import logging
import shlex
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from dist_pg.errors import InputError, LearnerLost, TrainingError, summary, with_result
from dist_pg.planning import targets
from dist_pg.process import child_process, interrupts
from dist_pg.progress import advice, display
from dist_pg.progress.meter import RECENT_EPISODES, Meter
from dist_pg.sampling.sources import InProcess, Source
from dist_pg.spaces.described import guesses_about
from dist_pg.storage import checkpoints, locations, plots
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import mlflow_model, store
from dist_pg.trainer import loop, machine
from dist_pg.trainer.callbacks import Callbacks, Run, decoded_attributes
from dist_pg.trainer.evaluator import Evaluator
from dist_pg.trainer.life_cycle import LifeCycle, status_after
from dist_pg.trainer.live_control import LiveControl
from dist_pg.trainer.parts import Parts
from dist_pg.trainer.result import Result

if TYPE_CHECKING:
    from dist_pg.distributed.learners import LearnerGroup

MAX_LEARNER_LOSSES = 3  # with no new checkpoint between them
_FIRST_UPDATE_SECONDS = 3.0  # for which the tracker may wait
_PLOT_SECONDS = 60.0

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, parts: Parts, folder: RunFolder, tracking_uri: str) -> None:
        config = parts.config
        self._parts, self._folder = parts, folder
        self._is_on_databricks = store.is_databricks(tracking_uri)
        self._life_cycle = LifeCycle(
            folder,
            config,
            parts.assignment.task,
            attempt=parts.attempt,
            tracking_uri=tracking_uri,
            tags=parts.tags(),
        )
        self._tracker, self._meter = self._life_cycle.tracker, Meter(parts.totals)
        self._control = LiveControl(
            config,
            parts.learner,
            self._meter,
            folder,
            self._tracker,
            parts.attempt,
            replay_bytes=targets.replay_bytes(config, parts.assignment.task),
        )
        self._run = Run(parts.assignment, self._control, self._meter, parts.callback_data)
        self._callbacks = Callbacks(parts.callbacks, self._run, parts.callback_data)
        self._group: LearnerGroup | None = None
        self._alarms = advice.Alarms(config)
        self._is_first_update = True
        self._saved: Checkpoint
        self._saved_at, self._logged_steps = time.monotonic(), -config.run.log_every

    def run(self) -> Result:
        """Whatever ends it early is raised after saving, with the `Result` as its `result`."""
        try:
            with self._life_cycle.running(), ExitStack() as workers, ExitStack() as ending:
                # Before the workers are closed, because a stopped job may be killed in seconds.
                ending.push(lambda _, error, __: self._conclude(error))
                self._save()
                self._control.report("RUNNING")
                if not self._is_done():
                    self._train(self._start_source(workers))
        except BaseException as error:
            with_result(error, self._result())
            raise
        finally:
            with suppress(OSError):  # If the disk has failed, that is what is being raised.
                self._control.report(self._life_cycle.status)  # again, with a late run id
        return self._result()

    def _start_source(self, stack: ExitStack) -> Source:
        parts, control, tracker = self._parts, self._control, self._tracker
        env_attributes = decoded_attributes(parts.callback_data.env_attributes)
        log.info("Training %s, in %s", parts.config.env, self._folder.path)
        if env_attributes:
            log.info("As a callback had done, setting its %s.", ", ".join(env_attributes))
        machine.seed_torch(parts.seeds.minibatches(), parts.learner.device_type)
        if parts.config.workers:
            # A store may read credentials from the home folder, which an embedded Ray's start
            # replaces. Importing MLflow holds the interpreter, so it is best done while workers
            # start, or else after the first update.
            if parts.on_cluster:
                tracker.start()
            connection = parts.connect(stack)
            tracker.start(delay=_FIRST_UPDATE_SECONDS if parts.early_ray else 0)
            # The learner first: two runs, one with the GPU and one with the CPUs, would deadlock.
            if group := parts.learner_group(stack):
                group.start(self._saved.state, control.tick)
                control.learner = self._group = group
                tracker.set_tag("device", group.device_type)
            control.source = control.pool = parts.start_pool(stack, connection, control.tick)
            control.set_env(env_attributes)
        else:
            in_process = InProcess(parts.assignment, env_attributes)
            control.source = in_process
            stack.callback(interrupts.close_quietly, in_process.close)
            tracker.start()
        if store.is_required():
            self._await_tracker()
        elif locations.in_job() and not tracker.is_shared:
            log.warning("With no MLflow server, this job's results stay on this node alone.")
        log.info("%s", parts.summary(control.learner.device_type))
        advice.before_training(parts.config)
        for guess in guesses_about(parts.assignment.task.spaces):
            log.info("%s", guess)
        for caution in parts.assignment.task.cautions:
            log.warning("%s", caution)
        return control.source

    def _await_tracker(self) -> None:
        """A job's folder is temporary, so it does not train with nowhere to put its results."""
        deadline = time.monotonic() + self._parts.config.run.flush_timeout
        while not self._tracker.has_synced:
            if self._tracker.failure and time.monotonic() > deadline:
                raise InputError(f"The cluster cannot use MLflow: {self._tracker.failure}")
            self._control.tick()
            time.sleep(0.1)

    def _train(self, source: Source) -> None:
        config, learner = self._parts.config, self._control.learner
        evaluator = Evaluator(config, self._parts.evaluation_task, self._folder, self._meter)
        with closing(evaluator), display.progress(self._meter) as show:

            def after_update() -> None:
                show(learner.env_steps, self._control.config.steps)
                self._after_update(evaluator)

            try:
                self._loop_despite_lost_learners(source, after_update)
            finally:
                with interrupts.deferred():
                    self._log()
                    self._save()
                if self._saved.state.env_steps < learner.env_steps:
                    step = f"{self._saved.state.env_steps:,}"
                    log.warning("An update failed, so the newest checkpoint is of step %s.", step)
            evaluator.finish(self._checkpoint)
        self._save()  # again, with the last evaluation's outcome
        advice.after_training(config, self._meter)
        if self._tracker.is_local:
            log.info("To see the curves: dist-pg ui %s", shlex.quote(str(self._folder.path)))

    def _after_update(self, evaluator: Evaluator) -> None:
        settings, steps = self._parts.config.run, self._control.learner.env_steps
        with interrupts.deferred():
            evaluator.collect_if_done()
            if steps - self._logged_steps >= settings.log_every:
                self._log()
        try:
            self._callbacks.call()  # Ctrl-C must get through, since a callback may hang.
        finally:
            if own_metrics := self._callbacks.take_metrics():
                self._folder.append_metrics(steps, own_metrics)
        if self._is_first_update:  # A `run.state` that cannot be saved is refused at once.
            self._is_first_update = False
            self._tracker.start()
            self._callbacks.prepare_saving()
        self._check_return()
        with interrupts.deferred():
            if time.monotonic() - self._saved_at >= settings.checkpoint_every:
                self._save()
            if not self._is_done():
                evaluator.start_if_due(self._checkpoint)
            self._control.tick()

    def _check_return(self) -> None:
        config, totals = self._control.config, self._meter.totals
        goal, reached = config.stop_at_return, totals.return_mean
        # The first episodes to end are the shortest, so their mean may be far off.
        has_enough = len(totals.returns) >= min(RECENT_EPISODES, config.parallel_envs)
        if goal is not None and reached is not None and reached >= goal and has_enough:
            log.info("The return is %.5g, which meets stop_at_return.", reached)
            self._run.stop()

    def _is_done(self) -> bool:
        has_all_steps = self._control.learner.env_steps >= self._control.config.steps
        return has_all_steps or self._callbacks.has_stopped

    def _loop_despite_lost_learners(self, source: Source, after_update: Callable[[], None]) -> None:
        """A learner on another node that is lost starts again from the last checkpoint."""
        learner, lost_at = self._control.learner, Counter[int]()
        while True:
            try:
                if lost_at:
                    assert self._group
                    self._group.start(self._saved.state, self._control.tick)
                return loop.train(
                    learner, source, self._meter, is_done=self._is_done, after_update=after_update
                )
            except LearnerLost as error:
                step = self._saved.state.env_steps
                lost_at[step] += 1
                if lost_at[step] >= MAX_LEARNER_LOSSES:
                    raise TrainingError(f"The learner keeps failing. {error}") from None
                log.warning("The learner was lost; going back to step %s. %s", f"{step:,}", error)
                self._log()
                self._logged_steps = step

    def _log(self) -> None:
        if row := self._meter.take_row():
            self._logged_steps, system = self._control.learner.env_steps, machine.system_metrics()
            self._folder.append_metrics(self._logged_steps, row | system)
            self._meter.latest |= system
            self._alarms.look_at(row)

    def _checkpoint(self) -> Checkpoint | None:
        """None if the learner has failed in the middle of an update."""
        if not (state := self._control.learner.state()):
            return None
        spaces, totals = self._parts.assignment.task.spaces, self._meter.totals
        return Checkpoint(self._control.config, spaces, state, totals, self._callbacks.saved)

    def _save(self) -> None:
        try:
            self._callbacks.prepare_saving()
        finally:  # The weights are saved even if the user's state is refused.
            if checkpoint := self._checkpoint():
                checkpoints.save(checkpoint, self._folder)
                self._saved = checkpoint
            self._saved_at = time.monotonic()

    def _save_model(self, plot: Future[None]) -> None:
        folders, signed = self._parts.assignment.task.folders, self._is_on_databricks
        try:
            mlflow_model.save(self._saved, folders, self._folder.artifacts / "model", signed=signed)
        finally:
            if error := plot.exception():
                log.warning("This run gets no plot of its weights: %s", summary(error))

    def _start_plot(self) -> Future[None]:
        """In a process of its own, which imports matplotlib while this one is busy with MLflow."""
        sums = {name: each.numpy() for name, each in self._saved.state.part("profile").items()}
        draw = partial(plots.draw_weights, sums, self._folder.artifacts / "plots/weights.png")
        thread = ThreadPoolExecutor(1)
        plot = thread.submit(child_process.call, draw, timeout=_PLOT_SECONDS)
        thread.shutdown(wait=False)
        return plot

    def _conclude(self, error: BaseException | None) -> None:
        wants_model = error is None and self._parts.config.run.log_model
        try:
            self._control.report(status_after(error))
        finally:
            finish = partial(self._save_model, self._start_plot()) if wants_model else None
            self._life_cycle.conclude(error, finish)

    def _result(self) -> Result:
        learner, totals = self._control.learner, self._meter.totals
        return Result(
            run_id=self._tracker.run_id,
            run_dir=str(self._folder.path),
            status=self._life_cycle.status,
            env_steps=learner.env_steps,
            updates=learner.version,
            return_mean=totals.return_mean,
            steps_per_s=self._meter.steps_per_s,
            lag_mean=totals.lag_mean,
            ess_mean=totals.ess_mean,
            worker_restarts=totals.worker_restarts,
            device=learner.device_type,
            evaluation_return=totals.evaluation_return,
        )
