"""Opening a run that exists: its checkpoint, its environment and a place for its exports."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.planning import trust
from dist_pg.planning.targets import find_task
from dist_pg.storage import checkpoints, locations, network_code, plain_data
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.files import require_new_file, unused
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import lookup


def open_run(
    run: str, tracking_uri: str | None, best: bool = False
) -> tuple[RunFolder, Checkpoint]:
    folder = lookup.find(run, tracking_uri)
    checkpoint = checkpoints.read_best(folder) if best else checkpoints.read_newest(folder)
    if best:
        # The task is the one that the run ended on, and a resume may have named its code anew.
        with suppress(InputError):
            newest = checkpoints.read_newest(folder)
            checkpoint = dataclasses.replace(
                checkpoint, config=newest.config, callback_data=newest.callback_data
            )
    if checkpoint.config.policy.network:
        deeds = trust.of_network(checkpoint.config.policy.model_dump())
        folders = trust.require(deeds, folder.path, folder.module_folders())
        checkpoint = network_code.from_folders(checkpoint, [*folders, "."])
    return folder, checkpoint


def task_of(checkpoint: Checkpoint, folder: RunFolder, *layers: Mapping[str, Any] | None) -> Task:
    """The run's environment as its callbacks left it, with `layers` of arguments laid over that.

    Its code is today's, and must still have the spaces it had.
    """
    config, deeds = checkpoint.config, trust.of_environment(checkpoint.config)
    for layer in layers:
        config = config.changed(env_kwargs=layer)
    encoded = checkpoint.callback_data.attributes_besides(
        name for layer in layers for name in layer or ()
    )
    for policy in *plain_data.policies_in(list(encoded.values())), *checkpoint.borrowed.settings():
        deeds += trust.of_network(policy)
    task = find_task(config, trust.require(deeds, folder.path, folder.module_folders()))
    checkpoint.require_same_spaces(task.policies, config.env)
    if gone := sorted(encoded.keys() - task.attributes):
        raise InputError(
            f"The run's callbacks had set '{gone[0]}', which {task.name} has no more. "
            "Give it that attribute again, or resume the run, which drops it."
        )
    return dataclasses.replace(task, changed_attributes=plain_data.decoded_by_name(encoded))


def evaluation_task_of(
    checkpoint: Checkpoint, folder: RunFolder, env_kwargs: Mapping[str, Any] | None
) -> Task:
    """As in the run's own evaluations, with `env_kwargs` laid over that."""
    return task_of(checkpoint, folder, checkpoint.config.evaluation.env_kwargs, env_kwargs)


def output_file(default: Path, out: str | None, run: str) -> Path:
    """No file is overwritten. A run known by id may have no folder."""
    if out:
        return require_new_file(locations.place(out)).resolve()
    path = default
    if lookup.is_in_mlflow(run):
        path = locations.runs_folder() / f"{lookup.as_file_name(run)}-{default.name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    return unused(path).resolve()
