"""Starting a run and resuming one. Everything that can be wrong is checked before Ray starts.

torch is imported late, so that bad input is refused without the seconds that it takes.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dist_pg.config import Config
from dist_pg.envs.task import Task, name_factory
from dist_pg.errors import InputError
from dist_pg.launch.settings import resolve
from dist_pg.progress import display
from dist_pg.progress.meter import Totals
from dist_pg.runs import home, lookup, store
from dist_pg.runs.folder import Record, RunFolder, require_unused
from dist_pg.runs.live import STALE_SECONDS
from dist_pg.runs.remote import RemoteRun

if TYPE_CHECKING:
    from dist_pg.launch.attempt import Result
    from dist_pg.runs.checkpoints import Checkpoint

# What may differ between the attempts of one run.
_PER_ATTEMPT = ("steps", "workers", "learners", "device", "cluster", "run")

log = logging.getLogger(__name__)


def train(
    target: str | os.PathLike[str] | Callable[..., Any],
    *,
    out: str | os.PathLike[str] | None = None,
    tracking_uri: str | None = None,
    **settings: Any,
) -> "Result":
    """Train on `target`: a Gymnasium id, `module:EnvId`, a YAML config or a factory function.

    Any setting can be a keyword, and a group of them a dict: `learner={"passes": 8}`.
    Raises `InputError` before anything starts, `TrainingError` if the run fails, and
    `KeyboardInterrupt` after saving if it is stopped.
    """
    name = name_factory(target) if callable(target) else os.fspath(target)
    return start(name, settings, out=out, tracking_uri=tracking_uri)


@display.notices()
def start(
    target: str,
    settings: dict[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    tracking_uri: str | None,
) -> "Result":
    config, task = resolve(target, settings)
    uri, path = store.choose_uri(tracking_uri), None if out is None else home.place(out)
    return begin(config, task, path, uri)


def begin(config: Config, task: Task, path: Path | None, uri: str) -> "Result":
    earlier = lookup.by_key(config.run.key, config.run.experiment, uri) if config.run.key else None
    if earlier and earlier.checkpoints:
        return _pick_up(earlier, config, task, path, uri)
    if path:
        require_unused(path)

    from dist_pg.launch.attempt import Attempt
    from dist_pg.launch.parts import Parts
    from dist_pg.runs import checkpoints

    number = earlier.attempt + 1 if earlier else 0
    parts = Parts(config, task, number)
    if config.init_from:
        parts.start_from(checkpoints.read_newest(lookup.find(config.init_from, uri)))
    folder = RunFolder.create(path, config.env)
    with folder.owned():
        return Attempt(parts, Totals(), folder, _record(number, task, uri), uri).run()


@display.notices()
def resume(run: str, settings: dict[str, Any], *, tracking_uri: str | None) -> "Result":
    found = lookup.locate(run, tracking_uri)
    if isinstance(found, RunFolder):
        stored = None if lookup.is_run_id(run) else found.read_record().tracking_uri
        uri = store.choose_uri(tracking_uri or (stored and store.with_password(stored)))
        return _resume_folder(found, settings, uri)
    _require_not_live(found)
    with _downloaded(found, None) as folder:
        return _resume_folder(folder, settings, store.choose_uri(tracking_uri))


def _resume_folder(folder: RunFolder, settings: dict[str, Any], uri: str) -> "Result":
    from dist_pg.launch.using import task_of
    from dist_pg.runs import checkpoints

    with folder.owned():
        _require_latest(folder, uri)
        checkpoint = checkpoints.read_newest(folder)
        config, done = checkpoint.config.changed(**settings), checkpoint.state.env_steps
        if "steps" in settings and config.steps < done:
            raise InputError(f"--steps is the run's total, and it is at {done:,} already.")
        return _go_on(folder, checkpoint, config, task_of(checkpoint, folder), uri)


def _pick_up(run: RemoteRun, config: Config, task: Task, out: Path | None, uri: str) -> "Result":
    """A restarted job takes its run over at once. If the old attempt lives, it stops itself."""
    from dist_pg.runs import checkpoints

    log.info("Picking up run %s, which has run.key %s.", run.id, config.run.key)
    here, place = lookup.local_folder(run), None if out and out.exists() else out
    at_hand = nullcontext(here) if here and not here.is_owned else _downloaded(run, place)
    with at_hand as folder, folder.owned():
        checkpoint = checkpoints.read_newest(folder)
        before = checkpoint.config.changed(**config.model_dump(include=set(_PER_ATTEMPT)))
        for name, value in config:
            if value != getattr(before, name):
                raise InputError(
                    f"Run {run.id} has run.key {config.run.key} but another '{name}'; "
                    "a new run needs a new key."
                )
        return _go_on(folder, checkpoint, config, task, uri)


def _go_on(
    folder: RunFolder, checkpoint: "Checkpoint", config: Config, task: Task, uri: str
) -> "Result":
    from dist_pg.launch.attempt import Attempt
    from dist_pg.launch.parts import Parts

    number = folder.read_record().attempt + 1
    parts = Parts(config, task, number)
    parts.learner.restore(checkpoint.state)
    if checkpoint.state.env_steps >= config.steps:
        log.info("This run has done its %s steps; --steps sets a new total.", f"{config.steps:,}")
    return Attempt(parts, checkpoint.totals, folder, _record(number, task, uri), uri).run()


def _record(attempt: int, task: Task, uri: str) -> Record:
    uri = store.without_password(uri)
    return Record(attempt=attempt, tracking_uri=uri, module_folders=list(task.folders))


@contextmanager
def _downloaded(run: RemoteRun, out: Path | None) -> Iterator[RunFolder]:
    """A new folder with the run's checkpoints, which goes again if no attempt starts in it."""
    folder = RunFolder.create(out, run.id[:8])
    try:
        lookup.fetch(run, folder)
        yield folder
    finally:
        if not folder.config_file.exists():
            shutil.rmtree(folder.path)


def _require_not_live(run: RemoteRun) -> None:
    if run.live().status == "RUNNING":
        raise InputError(
            f"Run {run.id} is still training (attempt {run.attempt}). Stop it first, or wait "
            f"{STALE_SECONDS:g} s after its last heartbeat."
        )


def _require_latest(folder: RunFolder, uri: str) -> None:
    """A folder must not be resumed once its run has gone on elsewhere."""
    link, run = folder.read_link(), None
    if link and link.run_id and uri != store.NONE:
        with suppress(InputError):  # with MLflow away, the tracker checks when it is back
            run = lookup.in_mlflow(link.run_id, uri)
    if run and run.attempt > folder.read_record().attempt:
        _require_not_live(run)
        raise InputError(f"This run has gone on elsewhere; resume it by its id, {run.id}.")
