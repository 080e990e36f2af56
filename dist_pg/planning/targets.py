"""From a target and settings to a checked config and environment."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dist_pg import presets
from dist_pg.config import Config
from dist_pg.config.settings import MINIBATCH_RULES
from dist_pg.envs import finding
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.policies.architecture import has_encoder
from dist_pg.process import user_code


def resolve(target: str, settings: dict[str, Any]) -> tuple[Config, Task]:
    beside = [file.resolve().parent] if (file := presets.config_file(target)) else []
    task = _build(presets.resolve(target, settings), [str(folder) for folder in beside])
    config = presets.resolve(target, settings, task.spaces, task.agents, task.longest_episode)
    _require_suited(config, task)
    return config, task


def find_task(config: Config, module_folders: Sequence[str]) -> Task:
    task = _build(config, module_folders)
    _require_suited(config, task)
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
        pass_index=config.sampling.pass_index,
    )


def _require_suited(config: Config, task: Task) -> None:
    _require_replay_fits(config, task)
    if config.policy.shared_encoder and not has_encoder(task.spaces, config.policy):
        raise InputError("policy.shared_encoder needs an image or a policy.network to share.")
    if config.learner.mean_penalty and not task.spaces.actions.continuous:
        raise InputError(f"learner.mean_penalty needs a Box action, and {config.env} has none.")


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


def replay_bytes(config: Config, task: Task) -> int:
    per_update = max(config.fresh_steps, config.most_envs_per_worker * config.fragment)
    spaces, steps = task.spaces, per_update * config.learner.window
    others = spaces.actions.size + config.policy.memory + 4
    if spaces.rows.has_pixels and not config.policy.memory and config.update in MINIBATCH_RULES:
        return 2 * (spaces.rows.nbytes + 4 * others) * steps  # stored, and joined
    # An update holds four float32 copies: stored, joined, normalized and ready for minibatches.
    return 4 * 4 * (spaces.features + others) * steps


def _require_replay_fits(config: Config, task: Task) -> None:
    needed, limit = replay_bytes(config, task), config.learner.max_replay_bytes
    if needed > limit:
        raise InputError(
            f"The replay would need {needed / 1e9:.3g} GB, and learner.max_replay_bytes is "
            f"{limit / 1e9:.3g} GB. Raise that, or lower sampling.fresh_steps or learner.window."
        )
