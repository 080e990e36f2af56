"""From a target and settings to a checked config and environment."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dist_pg import presets
from dist_pg.config import Config
from dist_pg.envs import task as tasks
from dist_pg.runs import datasets


def resolve(
    target: str, settings: dict[str, Any], module_folders: Sequence[str] = ()
) -> tuple[Config, tasks.Task]:
    config = presets.resolve(target, settings)
    if config.guide.dataset:  # as a full path, so that the run can be resumed from anywhere
        found = str(datasets.locate(config.guide.dataset))
        config = config.model_copy(
            update={"guide": config.guide.model_copy(update={"dataset": found})}
        )
    beside = [file.resolve().parent] if (file := presets.config_file(target)) else []
    folders = dict.fromkeys(map(str, [*beside, *module_folders, Path.cwd()]))
    return config, tasks.find(config.env, config.env_kwargs, list(folders))
