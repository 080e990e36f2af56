"""Evaluation and videos while a run trains."""

import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from dist_pg.config import Config
from dist_pg.envs.protocol import EVALUATION_INDEX
from dist_pg.envs.task import Task
from dist_pg.evaluation import matches, of_a_run, random_play, video
from dist_pg.evaluation.episodes_played import Stage
from dist_pg.evaluation.in_environment import Evaluation, TeamEvaluation
from dist_pg.policies.player import Cast
from dist_pg.process import child_process, interrupts
from dist_pg.progress import verdict
from dist_pg.progress.meter import Meter
from dist_pg.storage import plain_data
from dist_pg.storage.checkpoints import CallbackData, Checkpoint
from dist_pg.storage.files import unused
from dist_pg.storage.run_folder import RunFolder
from dist_pg.trainer.best_policy import BestPolicy, evaluated_attributes

_MOST_DOUBLINGS = 4
# An evaluation may stand still this many times as long as training took to start.
_START_UP_FACTOR = 3
_POLL_SECONDS = 0.5
_QUIET_SECONDS = 15.0

log = logging.getLogger(__name__)


class _Outcome(NamedTuple):
    found: Evaluation | None
    of_rival: Evaluation | None = None


@dataclasses.dataclass
class _Job:
    checkpoint: Checkpoint
    outcome: Future[_Outcome]
    is_lost: bool = False  # Its policy may still be the best, but is no point of the curve.


class Evaluator:
    """The playing happens in other processes. A thread waits for them, one job at a time."""

    def __init__(
        self,
        config: Config,
        task: Task,
        folder: RunFolder,
        meter: Meter,
        frozen: Cast,
        call: Callable[..., Any],
    ) -> None:
        """Make it before the environments start, since it learns from that how slow they are.

        `call` is `child_process.call`, or its like on another node.
        """
        self._call = call
        self._config, self._task, self._folder, self._meter = config, task, folder, meter
        self._evaluating, self._filming = config.evaluation.episodes > 0, config.evaluation.video
        self._thread, self._cancel = ThreadPoolExecutor(1), threading.Event()
        self._frozen, self._is_self_play = frozen, matches.is_self_play(config, task)
        self._best = BestPolicy(folder)
        self._job: _Job | None = None
        self._started_at = time.monotonic()
        self._start_up_seconds: float | None = None
        self._shown_attributes: dict[str, Any] | None = None
        self._failures = 0  # in a row
        self._failure: Exception | None = None
        self._latest: tuple[Checkpoint, Evaluation] | None = None
        self._random: tuple[dict[str, Any], Future[Evaluation]] | None = None  # with its attributes
        meter.totals.random_return = meter.totals.diagnosis = None

    def collect_if_done(self, callback_data: CallbackData) -> None:
        """Call it after each update. Callbacks stop seeing an evaluation once the task changes."""
        attributes = callback_data.attributes_besides(self._config.evaluation.env_kwargs)
        if self._start_up_seconds is None:
            self._start_up_seconds = time.monotonic() - self._started_at
            if self._evaluating:
                self._random_play(attributes)  # now, so that the end need not wait for them
        if self._shown_attributes not in (None, attributes):
            self._hide_from_callbacks()
        self._shown_attributes = attributes
        if self._job and self._job.outcome.done():
            self._collect()

    def start_if_due(self, checkpoint: Callable[[], Checkpoint | None]) -> None:
        """Never waits: while one evaluation runs, the next is put off. So it is after failures."""
        pause = self._config.evaluation.every * 2 ** min(self._failures, _MOST_DOUBLINGS)
        if not self._job and time.monotonic() - self._started_at >= pause:
            self._start(checkpoint)

    def go_back_to(self, env_steps: int) -> None:
        self._hide_from_callbacks()
        if self._job and self._job.checkpoint.state.env_steps > env_steps:
            self._job.is_lost = True

    def finish(
        self,
        checkpoint: Callable[[], Checkpoint | None],
        meanwhile: Callable[[], None],
        while_waiting: Callable[[], None],
    ) -> None:
        """The last evaluation gets a second try, unless the first ran out of time."""
        self._await(while_waiting)
        self._start(checkpoint)
        meanwhile()
        self._await(while_waiting)
        if not self._failures or isinstance(self._failure, child_process.TookTooLong):
            return
        if now := checkpoint():
            is_here = isinstance(self._failure, child_process.CannotBeSent)
            casts = now.cast(), self._best.rival_of(now)
            self._record(now, self._judge(*casts, self._task_of(now), in_this_process=is_here))

    def compare_with_random(self, config: Config, while_waiting: Callable[[], None]) -> None:
        """After `finish`. It notes the outcome in the totals, unless either side has failed."""
        if self._failures or not self._latest:
            return
        (checkpoint, found), totals = self._latest, self._meter.totals
        attributes = evaluated_attributes(checkpoint)
        played = self._random_play(attributes)
        while not wait([played], _POLL_SECONDS).done:
            while_waiting()
        if error := played.exception():
            log.info("No comparison with random actions: %s", error)
            return
        totals.random_return, learning = (
            (random := played.result()).return_mean,
            self._task.learning,
        )
        is_alone = len(learning) == 1 and not self._is_self_play
        is_alike = is_alone and not (config.evaluation.env_kwargs or totals.are_returns_outdated)
        # Among rivals, one's gain may be the other's loss.
        policies = [None] if is_alone or self._is_self_play else list(learning)
        is_better = any(_returns(found, x).beats(_returns(random, x)) for x in policies)
        if is_better and not is_alike:
            return
        totals.diagnosis = verdict.diagnosis(
            config,
            self._folder.read_metrics(),
            random=_returns(random, policies[0]),
            evaluation=_returns(found, policies[0]),
            training=verdict.Returns.of(totals.returns) if is_alike and totals.returns else None,
        )

    def close(self) -> None:
        self._cancel.set()
        self._thread.shutdown()

    def _start(self, checkpoint: Callable[[], Checkpoint | None]) -> None:
        self._started_at = time.monotonic()
        if (self._evaluating or self._filming) and (now := checkpoint()):
            casts, step = (now.cast(), self._best.rival_of(now)), now.state.env_steps
            self._job = _Job(now, self._thread.submit(self._play, *casts, self._task_of(now), step))

    def _random_play(self, attributes: dict[str, Any]) -> Future[Evaluation]:
        """They are played once for each task."""
        if not self._random or self._random[0] != attributes:
            stage = self._stage(self._task_with(attributes))
            play = functools.partial(random_play.evaluate, self._frozen, stage)
            played = self._thread.submit(lambda: self._call(play, **self._limits()))
            self._random = attributes, played
        return self._random[1]

    def _stage(self, task: Task) -> Stage:
        config = self._config
        return Stage(task, config.seed, config.sampling.episode_limit, EVALUATION_INDEX)

    def _task_of(self, checkpoint: Checkpoint) -> Task:
        return self._task_with(evaluated_attributes(checkpoint))

    def _task_with(self, attributes: dict[str, Any]) -> Task:
        decoded = plain_data.decoded_by_name(attributes)
        return dataclasses.replace(self._task, cautions=(), changed_attributes=decoded)

    def _await(self, while_waiting: Callable[[], None]) -> None:
        polls = 0
        while self._job and not wait([self._job.outcome], _POLL_SECONDS).done:
            if (polls := polls + 1) == _QUIET_SECONDS // _POLL_SECONDS:
                log.info("Training is done and saved. Waiting for its evaluation.")
            while_waiting()
        self._collect()

    def _collect(self) -> None:
        if job := self._job:
            self._job = None
            self._record(job.checkpoint, job.outcome.result(), is_lost=job.is_lost)

    @interrupts.deferred()
    def _record(self, checkpoint: Checkpoint, outcome: _Outcome, *, is_lost: bool = False) -> None:
        found, of_rival = outcome
        if not found:
            return
        totals, rivals_score = self._meter.totals, of_rival.return_mean if of_rival else None
        totals.best_return = self._best.offer(checkpoint, found.return_mean, rivals_score)
        if not is_lost:
            self._folder.append_metrics(checkpoint.state.env_steps, row := of_a_run.metrics(found))
            self._hide_from_callbacks()
            is_of_present_task = evaluated_attributes(checkpoint) == self._shown_attributes
            if is_of_present_task or self._meter.has_moving_task:
                self._meter.latest |= row
            totals.evaluation_return, self._latest = found.return_mean, (checkpoint, found)

    def _hide_from_callbacks(self) -> None:
        latest = self._meter.latest
        names = "evaluation/", *(f"{name}/evaluation/" for name in self._task.named_policies)
        self._meter.latest = {n: x for n, x in latest.items() if not n.startswith(names)}

    def _play(self, cast: Cast, rival: Cast | None, task: Task, step: int) -> _Outcome:
        outcome = self._judge(cast, rival, task) if self._evaluating else _Outcome(None)
        if self._filming:
            self._film(cast, task, step)
        return outcome

    def _judge(
        self, cast: Cast, rival: Cast | None, task: Task, *, in_this_process: bool = False
    ) -> _Outcome:
        """However it fails, training goes on."""
        try:
            found = self._evaluate(cast, task, in_this_process)
        except Exception as error:
            if str(error) != str(self._failure):
                self._hint("An evaluation failed, and will be tried again", error)
            self._failures, self._failure = self._failures + 1, error
            return _Outcome(None)
        self._failures = 0
        try:
            return _Outcome(found, self._evaluate(rival, task, in_this_process) if rival else None)
        except Exception as error:
            self._hint("The best policy so far fails at the present task", error)
            return _Outcome(found)

    def _evaluate(self, cast: Cast, task: Task, in_this_process: bool) -> Evaluation:
        episodes, stage = self._config.evaluation.episodes, self._stage(task)
        play = functools.partial(
            of_a_run.evaluate, cast, stage, episodes, is_self_play=self._is_self_play
        )
        return play() if in_this_process else self._call(play, **self._limits())

    def _film(self, cast: Cast, task: Task, step: int) -> None:
        """What keeps one video from being made, such as a missing library, keeps all."""
        try:
            video.film(
                cast,
                task,
                unused(self._folder.video_file(step)),
                steps=self._config.evaluation.video_steps,
                seed=self._config.seed,
                index=EVALUATION_INDEX,
                call=self._call,
                **self._limits(),
            )
        except Exception as error:
            self._filming = False
            self._hint("No videos", error)

    def _limits(self) -> dict[str, Any]:
        """On `auto`, a slow simulator gets all the time that it needs, and one that hangs not."""
        timeout = self._config.evaluation.timeout
        if is_auto := "evaluation.timeout" in self._config.on_auto:
            timeout = max(timeout, _START_UP_FACTOR * (self._start_up_seconds or 0))
        return {"timeout": timeout, "since_progress": is_auto, "cancel": self._cancel}

    def _hint(self, outcome: str, error: Exception) -> None:
        if not self._cancel.is_set():
            log.warning("%s: %s", outcome, error)


def _returns(found: Evaluation, policy: str | None = None) -> verdict.Returns:
    if policy and isinstance(found, TeamEvaluation):
        mean, std = found.policy_return_means[policy], found.policy_return_stds[policy]
        return verdict.Returns(mean, std, found.episodes)
    return verdict.Returns(found.return_mean, found.return_std, found.episodes)
