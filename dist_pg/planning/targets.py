"""From a target and settings to a checked config and environment."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dist_pg.config import Config, validate
from dist_pg.config.layers import nested
from dist_pg.config.settings import dotted
from dist_pg.envs import finding
from dist_pg.envs.task import Task
from dist_pg.planning import asking, elsewhere, trust
from dist_pg.planning.choosing import choose, for_resume
from dist_pg.planning.fit import require_suited
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Outline, require_same_policies


def without_task(target: str, settings: Mapping[str, Any]) -> Config:
    """Checked, but with none of the choices that depend on the environment."""
    config = choose(validate(asking.asked_for(target, settings, quietly=True)), None)
    _refuse_secrets(config.arguments())
    secret_values.refuse_password_in_packages(config.cluster.pip)
    if folder := _run_folder_of(target):
        deeds = trust.of_training(validate(asking.asked_for(target, {}, quietly=True)))
        trust.require(deeds, folder)
    return config


def resolve(
    target: str, settings: Mapping[str, Any], inherited: Mapping[str, Any] | None = None
) -> tuple[Config, Task]:
    """For a new run. `inherited` is from the run whose weights it starts from."""
    file = asking.config_file(target)
    beside = [str(file.resolve().parent)] if file and not _run_folder_of(target) else []
    task = _build(choose(without_task(target, settings), None, inherited), beside)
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
    task = _build(again_without_task(stored(None), settings), module_folders)
    config = for_resume(stored(task.outline), settings, task.outline)
    require_suited(config, task)
    return config, task


def can_be_built_here(config: Config) -> bool:
    """For a job. Its packages, or the GPU that its simulator needs, may be only on the cluster."""
    return not (config.cluster.pip or config.cluster.gpus_per_worker)


def again_without_task(stored: Config, settings: Mapping[str, Any]) -> Config:
    config, given = for_resume(stored, settings, None), dotted(nested(settings))
    # A secret that an earlier release has stored must not keep its run from resuming.
    _refuse_secrets({name: given[name] for name in given.keys() & config.arguments().keys()})
    if "cluster.pip" in given:
        secret_values.refuse_password_in_packages(config.cluster.pip)
    return config


def _refuse_secrets(arguments: Mapping[str, Any]) -> None:
    for setting, value in arguments.items():
        secret_values.refuse_written_out(value, setting)


def _run_folder_of(target: str) -> Path | None:
    """A config file is its user's own word, unless it is part of a run."""
    folder = file.resolve().parent if (file := asking.config_file(target)) else None
    return folder if folder and any(folder.glob("checkpoints/step-*.safetensors")) else None


def find_task(config: Config, module_folders: Sequence[str]) -> Task:
    task = _build(config, module_folders)
    require_suited(config, task)
    return task


def _build(config: Config, module_folders: Sequence[str]) -> Task:
    """Folders under the current one are also listed as relative, which holds on other nodes."""
    cluster = config.cluster
    os.environ.update(secret_values.filled_in(cluster.env_vars))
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
        agents=config.agents,
        secrets=[*config.secret_variables(), *cluster.env_vars.keys() - cluster.public_variables],
        supplied=config.env_supplied,
        raw_values=config.raw_values,
        finds_critic_only="policy.critic_only" in config.on_auto,
        elsewhere=functools.partial(elsewhere.call, config),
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
    theirs = "the evaluation's environment"
    require_same_policies(task.policies, found.policies, ours="the run", theirs=theirs)
    return found


def own_code_folder(config: Config, module_folders: Sequence[str]) -> Path | None:
    """The folder that a cluster needs; None if all the run's code is installed."""
    folders = (user_code.folder_of(name, module_folders) for name in config.own_code())
    return next(filter(None, folders), None)
