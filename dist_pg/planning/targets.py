"""From a target and settings to a checked config and environment."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dist_pg.config import Config, validate
from dist_pg.envs import finding
from dist_pg.envs.task import Task
from dist_pg.planning import asking
from dist_pg.planning.choosing import choose, for_resume
from dist_pg.planning.fit import require_suited
from dist_pg.process import user_code
from dist_pg.spaces import Outline


def without_task(target: str, settings: Mapping[str, Any]) -> Config:
    """Checked, but with none of the choices that depend on the environment."""
    return choose(validate(asking.asked_for(target, settings, quietly=True)), None)


def resolve(
    target: str, settings: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
) -> tuple[Config, Task]:
    """For a new run. `inherited` is from the run whose weights it starts from."""
    beside = [str(file.resolve().parent)] if (file := asking.config_file(target)) else []
    task = _build(
        choose(validate(asking.asked_for(target, settings, quietly=True)), None, inherited), beside
    )
    asked = asking.asked_for(target, settings, task.outline)
    config = choose(validate(asked), task.outline, inherited)
    require_suited(config, task)
    return config, task


def resolve_again(
    stored: Callable[[Outline | None], Config],
    settings: Mapping[str, Any],
    module_folders: Sequence[str],
) -> tuple[Config, Task]:
    """For a run that resumes. `stored` is its checkpoint's `config_for`."""
    task = _build(for_resume(stored(None), settings, None), module_folders)
    config = for_resume(stored(task.outline), settings, task.outline)
    require_suited(config, task)
    return config, task


def find_task(config: Config, module_folders: Sequence[str]) -> Task:
    task = _build(config, module_folders)
    require_suited(config, task)
    return task


def _build(config: Config, module_folders: Sequence[str]) -> Task:
    """Folders under the current one are also listed as relative, which holds on other nodes."""
    os.environ.update(config.cluster.env_vars)
    here = Path.cwd()
    sources = user_code.source_folders(config.own_code())
    full = [*(here / folder for folder in module_folders), here, *sources]
    relative = [folder.relative_to(here) for folder in full if folder.is_relative_to(here)]
    folders = list(dict.fromkeys(map(str, full + relative)))
    return finding.find(
        config.env,
        config.env_kwargs,
        folders,
        config.wrappers,
        config.action_mask,
        policy=config.policy,
    )


def require_learner_functions(config: Config) -> None:
    for setting, name in config.learner_functions().items():
        user_code.load_function(name, setting)


def evaluation_task(config: Config, task: Task) -> Task:
    """`task` with `evaluation.env_kwargs` laid over its own."""
    if not config.evaluation.env_kwargs:
        return task
    changed = config.changed(env_kwargs=config.evaluation.env_kwargs)
    found = find_task(changed, task.folders)
    task.spaces.require_same(found.spaces, ours="the run", theirs="the evaluation's environment")
    return found


def own_code_folder(config: Config, task: Task) -> Path | None:
    """The folder that a cluster needs; None if all the run's code is installed."""
    folders = (user_code.folder_of(name, task.folders) for name in config.own_code())
    return next(filter(None, folders), None)
