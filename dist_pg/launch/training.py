"""Starting a run and resuming one. Everything that can be wrong is checked before Ray starts."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dist_pg.errors import InputError
from dist_pg.launch.settings import resolve
from dist_pg.progress import display
from dist_pg.runs import lookup, store
from dist_pg.runs.folder import Record, RunFolder, require_unused

if TYPE_CHECKING:
    from dist_pg.launch.attempt import Result

log = logging.getLogger(__name__)


def train(
    target: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    tracking_uri: str | None = None,
    **settings: Any,
) -> "Result":
    """Train on `target`: a Gymnasium id, `module:EnvId` or a YAML config.

    Any setting can be a keyword, and a group of them a dict: `learner={"passes": 8}`.
    Raises `InputError` before anything starts, `TrainingError` if the run fails, and
    `KeyboardInterrupt` after saving if it is stopped.
    """
    return start(os.fspath(target), settings, out=out, tracking_uri=tracking_uri)


@display.notices()
def start(
    target: str,
    settings: dict[str, Any],
    *,
    out: str | os.PathLike[str] | None,
    tracking_uri: str | None,
) -> "Result":
    config, task = resolve(target, settings)
    uri = store.choose_uri(tracking_uri)
    path = None if out is None else Path(out).expanduser()
    if path:
        require_unused(path)

    # Imported here so that bad input is refused without the seconds that torch takes.
    from dist_pg.launch.attempt import Attempt
    from dist_pg.runs import checkpoints

    attempt = Attempt(config, task, number=0)
    if config.init_from:
        source = lookup.find(config.init_from, tracking_uri)
        attempt.start_from(checkpoints.read_newest(source.checkpoints))
    folder = RunFolder.create(path, config.env)
    record = Record(tracking_uri=store.without_password(uri), module_folders=list(task.folders))
    with folder.owned():
        return attempt.run(folder, record, uri)


@display.notices()
def resume(run: str, settings: dict[str, Any], *, tracking_uri: str | None) -> "Result":
    folder = lookup.find(run, tracking_uri)
    from dist_pg.launch.attempt import Attempt
    from dist_pg.launch.using import task_of
    from dist_pg.runs import checkpoints

    with folder.owned():
        record = folder.read_record()
        checkpoint = checkpoints.read_newest(folder.checkpoints)
        config = checkpoint.config.changed(**settings)
        if "steps" in settings and config.steps < checkpoint.env_steps:
            raise InputError(
                f"--steps is the run's total, and it is at {checkpoint.env_steps:,} already."
            )
        if checkpoint.env_steps >= config.steps:
            log.info("This run has done its %s steps; --steps sets a new total.", config.steps)
        uri = store.choose_uri(tracking_uri or store.with_password(record.tracking_uri))
        attempt = Attempt(config, task_of(checkpoint, folder), record.attempt + 1, checkpoint)
        changes = {"attempt": record.attempt + 1, "tracking_uri": store.without_password(uri)}
        return attempt.run(folder, record.model_copy(update=changes), uri)
