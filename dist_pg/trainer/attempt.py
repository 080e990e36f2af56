"""One stretch of training, from a start or a checkpoint to an end, a stop or a failure.

This file only says in which order things happen. Each role is in a file beside it.
"""

import dataclasses
import functools
import logging
import shlex
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from dist_pg.distributed.embedded import EmbeddedRay
from dist_pg.errors import LearnerLost, TrainingError, exits_as_failures, with_result
from dist_pg.process import interrupts
from dist_pg.progress import advice, display
from dist_pg.progress.meter import Meter
from dist_pg.storage import plain_data
from dist_pg.storage.run_folder import RunFolder
from dist_pg.trainer import last_artifacts, loop, machine, processes
from dist_pg.trainer.beginning import Beginning
from dist_pg.trainer.callbacks import Callbacks
from dist_pg.trainer.evaluator import Evaluator
from dist_pg.trainer.life_cycle import LifeCycle, status_after
from dist_pg.trainer.reporter import Reporter
from dist_pg.trainer.result import Result
from dist_pg.trainer.run_state import RunState
from dist_pg.trainer.saver import CheckpointSaver, MetricsSaver
from dist_pg.trainer.steering import Steering
from dist_pg.trainer.watch import Watch

MAX_LEARNER_LOSSES = 3  # with no new checkpoint between them

log = logging.getLogger(__name__)


class Attempt:
    def __init__(self, beginning: Beginning, folder: RunFolder, tracking_uri: str) -> None:
        assignment, config = beginning.assignment, beginning.assignment.config
        self._beginning, self._folder = beginning, folder
        self._state = state = RunState(
            assignment, config, beginning.learner, Meter(beginning.totals), beginning.league
        )
        self._life_cycle = LifeCycle(
            folder,
            config,
            assignment.task,
            attempt=assignment.seeds.attempt,
            tracking_uri=tracking_uri,
            tags={
                "backend": assignment.backend.name,
                "device": state.learner.device_type,
                "steps": str(config.steps),
                "workers": str(config.workers),
            },
        )
        self._tracker, steering = self._life_cycle.tracker, Steering(state)
        self._reporter = Reporter(state, folder, self._tracker)
        self._watch = Watch(state, folder, self._tracker, steering, self._reporter)
        self._callbacks = Callbacks(beginning.callbacks, state, steering, beginning.callback_data)
        self._metrics = MetricsSaver(state, folder)
        self._checkpoints = CheckpointSaver(state, folder, self._callbacks, beginning.resumes)

    def run(self, embedded: EmbeddedRay | None = None) -> Result:
        """Whatever ends it early is raised after saving, with the `Result` as its `result`."""
        try:
            with self._life_cycle.running(), ExitStack() as workers, ExitStack() as ending:
                # Before the workers are closed, because a stopped job may be killed in seconds.
                ending.push(lambda _, error, __: self._conclude(error))
                ending.enter_context(exits_as_failures())
                self._checkpoints.save()
                self._tracker.go_back_to(self._state.learner.env_steps)
                self._reporter.report("RUNNING")
                if self._is_done():
                    self._save_last_artifacts()
                else:
                    state, task = self._state, self._beginning.evaluation_task
                    frozen = state.assignment.borrowed.frozen_cast(task.policies, task.frozen)
                    call = functools.partial(processes.call_beside_a_worker, state)
                    evaluator = Evaluator(
                        state.config, task, self._folder, state.meter, frozen, call
                    )
                    self._start(workers, embedded)
                    self._train(evaluator)
        except BaseException as error:
            with_result(error, self._result())
            raise
        finally:
            with suppress(OSError):  # If the disk has failed, that is what is being raised.
                self._reporter.report(self._life_cycle.status)  # again, with a late run id
        return self._result()

    def _start(self, stack: ExitStack, embedded: EmbeddedRay | None) -> None:
        state, beginning, tick = self._state, self._beginning, self._watch.tick
        attributes = plain_data.decoded_by_name(beginning.callback_data.env_attributes)
        log.info("Training %s, in %s", state.config.env, self._folder.path)
        if attributes:
            log.info("As a callback had done, setting its %s.", ", ".join(attributes))
        machine.seed_torch(state.assignment.seeds.minibatches(), state.learner.device_type)
        if state.config.workers:
            self._tracker.start()
            processes.start_on_ray(
                state, beginning, attributes, stack, embedded=embedded, while_waiting=tick
            )
            self._tracker.set_tag("device", state.learner.device_type)
        else:
            processes.start_in_process(state, beginning, attributes, stack)
            self._tracker.start()
        self._life_cycle.require_lasting_store(tick)
        advice.at_the_start(state.assignment, state.learner.device_type)

    def _train(self, evaluator: Evaluator) -> None:
        state, checkpoints = self._state, self._checkpoints
        with closing(evaluator), display.progress(state.meter) as show:

            def after_update() -> None:
                show(state.learner.env_steps, state.config.steps)
                self._after_update(evaluator)

            try:
                self._loop_despite_lost_learners(after_update, evaluator)
            finally:
                with interrupts.deferred(), ExitStack() as saving:
                    saving.callback(checkpoints.save)  # even if the row cannot be written
                    self._metrics.save()
                if checkpoints.newest.state.env_steps < state.learner.env_steps:
                    step = f"{checkpoints.newest.state.env_steps:,}"
                    log.warning("An update failed, so the newest checkpoint is of step %s.", step)
            self._watch.is_training = False
            evaluator.finish(checkpoints.current, self._save_last_artifacts, self._watch.tick)
            evaluator.compare_with_random(state.config, self._watch.tick)
        checkpoints.save()  # again, with the last evaluation's outcome
        advice.after_training(state.config, state.meter)
        if self._tracker.is_local:
            log.info("To see the curves: dist-pg ui %s", shlex.quote(str(self._folder.path)))
        if state.meter.totals.diagnosis:
            log.warning("%s", state.meter.totals.diagnosis)

    def _after_update(self, evaluator: Evaluator) -> None:
        with interrupts.deferred():
            evaluator.collect_if_done(self._callbacks.saved)
            self._metrics.save_if_due()
        # Ctrl-C must get through, since a callback may hang.
        self._callbacks.call(self._folder, self._metrics.save_before_a_change)
        with interrupts.deferred():
            self._checkpoints.save_if_due()
            if not self._is_done():
                evaluator.start_if_due(self._checkpoints.current)
            self._watch.tick()

    def _is_done(self) -> bool:
        has_all_steps = self._state.learner.env_steps >= self._state.config.steps
        return has_all_steps or self._callbacks.has_stopped

    def _loop_despite_lost_learners(
        self, after_update: Callable[[], None], evaluator: Evaluator
    ) -> None:
        """A learner on another node that is lost starts again from the last checkpoint."""
        learner, lost_at = self._state.learner, Counter[int]()
        while True:
            try:
                if lost_at:
                    learner.start_from(self._checkpoints.newest.state, self._watch.tick)
                return loop.train(self._state, is_done=self._is_done, after_update=after_update)
            except LearnerLost as error:
                step = self._checkpoints.newest.state.env_steps
                lost_at[step] += 1
                if lost_at[step] >= MAX_LEARNER_LOSSES:
                    raise TrainingError(f"The learner keeps failing. {error}") from None
                log.warning("The learner was lost; going back to step %s. %s", f"{step:,}", error)
                self._go_back(evaluator)

    @interrupts.deferred()
    def _go_back(self, evaluator: Evaluator) -> None:
        """To the newest checkpoint, with all that measures the run. What callbacks did stands."""
        state, newest = self._state, self._checkpoints.newest
        step, totals = newest.state.env_steps, newest.totals
        if newest.callback_data.env_attributes != self._callbacks.saved.env_attributes:
            totals = dataclasses.replace(totals, are_returns_outdated=True)
        state.set_env({}, is_change=True)
        state.league = newest.league
        state.meter.go_back_to(totals, state.env_revision)
        for role in self._metrics, self._tracker, evaluator:
            role.go_back_to(step)

    def _save_last_artifacts(self) -> None:
        if self._state.config.run.log_model:
            folders = self._state.assignment.task.folders
            last_artifacts.save(self._checkpoints.newest, self._folder, folders)

    def _conclude(self, error: BaseException | None) -> None:
        try:
            self._reporter.report(status_after(error))
        finally:
            self._life_cycle.conclude(error)

    def _result(self) -> Result:
        learner, meter = self._state.learner, self._state.meter
        return Result(
            run_id=self._tracker.run_id,
            run_dir=str(self._folder.path),
            status=self._life_cycle.status,
            env_steps=learner.env_steps,
            updates=learner.version,
            return_mean=meter.totals.return_mean,
            steps_per_s=meter.steps_per_s,
            lag_mean=meter.totals.lag_mean,
            ess_mean=meter.totals.ess_mean,
            worker_restarts=meter.totals.worker_restarts,
            device=learner.device_type,
            evaluation_return=meter.totals.evaluation_return,
            random_return=meter.totals.random_return,
            diagnosis=meter.totals.diagnosis,
        )
