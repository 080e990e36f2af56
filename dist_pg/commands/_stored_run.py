"""Opening a run that exists: its checkpoint, its environment and a place for its exports."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.planning import trust
from dist_pg.planning.targets import find_task
from dist_pg.process import user_code
from dist_pg.storage import checkpoints, locations, network_code
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.files import require_new_file
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import lookup


def open_run(
    run: str, tracking_uri: str | None, best: bool = False
) -> tuple[RunFolder, Checkpoint]:
    folder = lookup.find(run, tracking_uri)
    checkpoint = checkpoints.read_best(folder) if best else checkpoints.read_newest(folder)
    if best and not all(map(user_code.is_importable, checkpoint.config.own_code())):
        # A resume may have named that code anew since.
        checkpoint = dataclasses.replace(checkpoint, config=checkpoints.read_newest(folder).config)
    if checkpoint.config.policy.network:
        deeds = trust.of_network(checkpoint.config.policy.model_dump())
        folders = trust.require(deeds, folder.path, folder.module_folders())
        checkpoint = network_code.from_folders(checkpoint, [*folders, "."])
    return folder, checkpoint


def task_of(checkpoint: Checkpoint, folder: RunFolder, config: Config | None = None) -> Task:
    """The run's environment as it is today, which must still have the spaces it had."""
    config, deeds = config or checkpoint.config, trust.of_environment(checkpoint.config)
    task = find_task(config, trust.require(deeds, folder.path, folder.module_folders()))
    checkpoint.spaces.require_same(task.spaces, ours="the run", theirs=config.env)
    return task


def evaluation_task_of(
    checkpoint: Checkpoint, folder: RunFolder, env_kwargs: Mapping[str, Any] | None
) -> Task:
    """As in the run's own evaluations, with `env_kwargs` laid over that."""
    config = checkpoint.config
    for layer in (config.evaluation.env_kwargs, env_kwargs):
        config = config.changed(env_kwargs=layer)
    return task_of(checkpoint, folder, config)


def output_file(default: Path, out: str | None, run: str) -> Path:
    """A file that the user names is never overwritten. A run known by id may have no folder."""
    if out:
        return require_new_file(locations.place(out)).resolve()
    path = locations.runs_folder() / f"{run}-{default.name}" if lookup.is_run_id(run) else default
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.resolve()
