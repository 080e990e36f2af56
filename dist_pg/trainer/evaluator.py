"""Evaluation and videos while a run trains, and keeping its best policy."""

import dataclasses
import functools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from dist_pg.config import Config
from dist_pg.envs.protocol import EVALUATION_INDEX
from dist_pg.envs.task import Task
from dist_pg.evaluation import in_environment, video
from dist_pg.policies.player import Player
from dist_pg.process import child_process
from dist_pg.progress.meter import Meter
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder

_MOST_DOUBLINGS = 4

log = logging.getLogger(__name__)


class Evaluator:
    """The playing happens in other processes. A thread waits for them, one job at a time."""

    def __init__(self, config: Config, task: Task, folder: RunFolder, meter: Meter) -> None:
        self._config, self._task, self._folder, self._meter = config, task, folder, meter
        self._evaluating, self._filming = config.evaluation.episodes > 0, config.evaluation.video
        self._thread, self._cancel = ThreadPoolExecutor(1), threading.Event()
        self._job: tuple[Checkpoint, Future[in_environment.Evaluation | None]] | None = None
        self._started_at = time.monotonic()
        self._failures = 0  # in a row
        self._failure: Exception | None = None

    def collect_if_done(self) -> None:
        if self._job and self._job[1].done():
            self._collect()

    def start_if_due(self, checkpoint: Callable[[], Checkpoint | None]) -> None:
        """Never waits: while one evaluation runs, the next is put off. So it is after failures."""
        pause = self._config.evaluation.every * 2 ** min(self._failures, _MOST_DOUBLINGS)
        if not self._job and time.monotonic() - self._started_at >= pause:
            self._start(checkpoint)

    def finish(
        self, checkpoint: Callable[[], Checkpoint | None], meanwhile: Callable[[], None]
    ) -> None:
        """The last evaluation gets a second try, unless the first ran out of time."""
        self._collect()
        self._start(checkpoint)
        meanwhile()
        self._collect()
        if not self._failures or isinstance(self._failure, child_process.TookTooLong):
            return
        if now := checkpoint():
            is_here = isinstance(self._failure, child_process.CannotBeSent)
            self._record(now, self._evaluate(now.player(), in_this_process=is_here))

    def close(self) -> None:
        self._cancel.set()
        self._thread.shutdown()

    def _start(self, checkpoint: Callable[[], Checkpoint | None]) -> None:
        self._started_at = time.monotonic()
        if (self._evaluating or self._filming) and (now := checkpoint()):
            self._job = now, self._thread.submit(self._play, now.player(), now.state.env_steps)

    def _collect(self) -> None:
        if not self._job:
            return
        (checkpoint, future), self._job = self._job, None
        self._record(checkpoint, future.result())

    def _record(self, checkpoint: Checkpoint, found: in_environment.Evaluation | None) -> None:
        if not found:
            return
        metrics = {
            "return": found.return_mean,
            "return_std": found.return_std,
            "length": found.length_mean,
        }
        if isinstance(found, in_environment.TeamEvaluation):
            metrics["team_return"] = found.team_return_mean
        row = {f"evaluation/{name}": value for name, value in metrics.items()}
        self._folder.append_metrics(checkpoint.state.env_steps, row)
        self._meter.latest |= row
        totals = self._meter.totals
        totals.evaluation_return = found.return_mean
        if totals.best_return is None or found.return_mean >= totals.best_return:
            totals.best_return = found.return_mean
            checkpoints.write(checkpoint, self._folder.best_file)

    def _play(self, player: Player, step: int) -> in_environment.Evaluation | None:
        found = self._evaluate(player) if self._evaluating else None
        if self._filming:
            self._film(player, step)
        return found

    def _evaluate(
        self, player: Player, *, in_this_process: bool = False
    ) -> in_environment.Evaluation | None:
        """However it fails, training goes on."""
        config = self._config
        play = functools.partial(
            in_environment.evaluate,
            player,
            dataclasses.replace(self._task, cautions=()),
            episodes=config.evaluation.episodes,
            seed=config.seed,
            episode_limit=config.sampling.episode_limit,
            index=EVALUATION_INDEX,
        )
        try:
            if in_this_process:
                found = play()
            else:
                timeout = config.evaluation.timeout
                found = child_process.call(play, timeout=timeout, cancel=self._cancel)
        except Exception as error:
            if str(error) != str(self._failure):
                self._hint("An evaluation failed, and will be tried again", error)
            self._failures, self._failure = self._failures + 1, error
            return None
        self._failures = 0
        return found

    def _film(self, player: Player, step: int) -> None:
        """What keeps one video from being made, such as a missing library, keeps all."""
        settings = self._config.evaluation
        try:
            video.film(
                player,
                self._task,
                self._folder.video_file(step),
                steps=settings.video_steps,
                seed=self._config.seed,
                timeout=settings.timeout,
                cancel=self._cancel,
                index=EVALUATION_INDEX,
            )
        except Exception as error:
            self._filming = False
            self._hint("No videos", error)

    def _hint(self, outcome: str, error: Exception) -> None:
        if not self._cancel.is_set():
            log.warning("%s: %s", outcome, error)
