"""Going on with a run: what `resume` shares with a `train` that finds its `run.key` taken."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.planning import targets, trust
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import lookup
from dist_pg.tracking.mlflow_run import MlflowRun, require_users_tags
from dist_pg.trainer.result import Result

if TYPE_CHECKING:
    from dist_pg.storage.checkpoints import Checkpoint

log = logging.getLogger(__name__)


def require_trusted(
    folder: RunFolder, checkpoint: "Checkpoint", settings: Mapping[str, Any]
) -> list[str]:
    """For what the user's own `settings` leave of the run's. Returns the folders of its modules."""
    config = targets.again_without_task(checkpoint.config, settings)
    in_force = {deed.with_any_arguments for deed in trust.of_training(config)}
    deeds = [x for x in trust.of_training(checkpoint.config) if x.with_any_arguments in in_force]
    for policy in *checkpoint.callback_data.policies(), *checkpoint.borrowed.settings():
        deeds += trust.of_network(policy)
    return trust.require(deeds, folder.path, folder.module_folders())


def continue_run(
    folder: RunFolder,
    checkpoint: "Checkpoint",
    config: Config,
    task: Task,
    uri: str,
    *,
    past_a_stop: bool,
) -> Result:
    """Without `past_a_stop`, a run that has ended early only sends MLflow what it lacks."""
    from dist_pg.trainer.attempt import Attempt
    from dist_pg.trainer.resuming import resumed

    require_users_tags(config.run.tags.keys() - checkpoint.config.run.tags.keys())
    attempt = folder.read_manifest().attempt + 1
    beginning = resumed(config, task, attempt, checkpoint, past_a_stop=past_a_stop)
    if checkpoint.migration_notice:
        log.warning("%s", checkpoint.migration_notice)
    if checkpoint.state.env_steps >= config.steps:
        log.info("This run has done its %s steps; --steps sets a new total.", f"{config.steps:,}")
    elif beginning.callback_data.has_stopped:
        log.info("This run has ended early, as it was told to. With --steps it goes on.")
    return Attempt(beginning, folder, uri).run()


@contextmanager
def downloaded(run: MlflowRun, out: Path | None) -> Iterator[RunFolder]:
    """A new folder with the run's checkpoints, which goes again if no attempt starts in it."""
    folder = RunFolder.create(out, run.id[:8])
    try:
        lookup.fetch(run, folder)
        yield folder
    finally:
        if not folder.config_file.exists():
            shutil.rmtree(folder.path)
