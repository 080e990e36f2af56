"""What an attempt begins with. Making it checks the input; nothing is started or written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from dist_pg.config import Config
from dist_pg.config.fields import INHERITED
from dist_pg.distributed.address import has_cluster
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.experience.batch import MAIN_POLICY, Batch
from dist_pg.experience.episode import as_batch
from dist_pg.learning.devices import choose_device, fastest_device
from dist_pg.learning.league import League
from dist_pg.learning.learner import Learner
from dist_pg.learning.network_checks import check_own_network
from dist_pg.planning import targets
from dist_pg.policies.networks import ActorCritic
from dist_pg.policies.own_network import without_fingerprints
from dist_pg.policies.player import Borrowed
from dist_pg.progress.meter import Totals
from dist_pg.sampling.sampler import Assignment
from dist_pg.spaces import Spaces
from dist_pg.spaces.limits import require_resolved_by_float32
from dist_pg.storage import datasets
from dist_pg.storage.checkpoints import CallbackData, Checkpoint
from dist_pg.trainer import machine
from dist_pg.trainer.callbacks import Callback
from dist_pg.trainer.finding_callbacks import fingerprints, load_callbacks


@dataclass(frozen=True)
class Beginning:
    assignment: Assignment
    evaluation_task: Task
    guides: list[Batch[np.ndarray]]
    callbacks: list[Callback]
    learner: Learner
    totals: Totals
    callback_data: CallbackData
    league: League | None
    resumes: list[dict[str, Any]] = field(default_factory=list)


def afresh(
    config: Config,
    task: Task,
    attempt: int = 0,
    source: Checkpoint | None = None,
    *,
    borrowed: Borrowed | None = None,
    will_train: bool = True,
) -> Beginning:
    """With the weights and normalizers of `source`, but not its progress or optimizer state."""
    if not attempt:
        KINDS[task.kind].require_trainable(task)
        for spaces in task.learning.values():
            require_resolved_by_float32(spaces.observations.leaves)
    assignment = Assignment.of(config, task, attempt, borrowed)
    evaluation_task = targets.evaluation_task(config, task)
    callbacks = load_callbacks(config) if will_train else []
    targets.require_learner_functions(config)
    with machine.torch_for_learning(config.learner.threads):
        networks = {}
        for number, (name, spaces) in enumerate(task.learning.items()):
            check_own_network(spaces, config.policy, is_new_run=not attempt)
            seed = assignment.seeds.initial_weights() + number
            networks[name] = ActorCritic(spaces, config.policy, seed)
            if source:
                _take_weights(networks[name], source, config, name, spaces)
        guides, seed = _guides(config, task, networks), assignment.seeds.minibatches()
        learner = Learner(networks, config, _device(config, task), seed, guides, mirror=task.mirror)
    callback_data = CallbackData(fingerprints=fingerprints(config))
    league = League() if config.agents.league else None
    return Beginning(
        assignment, evaluation_task, guides, callbacks, learner, Totals(), callback_data, league
    )


def _device(config: Config, task: Task) -> torch.device:
    """Of the learner in this process. On a cluster Ray hands the GPUs out, even this node's."""
    device = choose_device("cpu" if config.workers and has_cluster() else config.device)
    if config.learners > 1:
        return torch.device("cpu")
    return fastest_device(config, task.outline.spaces) if device.type == "cuda" else device


def _take_weights(
    networks: ActorCritic, source: Checkpoint, config: Config, policy: str, spaces: Spaces
) -> None:
    theirs = f"init_from {config.init_from}"
    source = source.only(source.namesake_of(policy, theirs))
    spaces.require_same(source.spaces, ours=config.env, theirs=theirs)
    for name in type(config.policy).named_with(INHERITED):
        attribute = "critic_widths" if name == "critic_hidden" else name
        needed = getattr(source.config.policy, attribute)
        if getattr(config.policy, attribute) != needed:
            raise InputError(f"{theirs} has another network; set policy.{name} to {needed}.")
    weights, takes_std = source.state.part("networks"), "policy.initial_std" in config.on_auto
    if not takes_std:
        weights = {name: each for name, each in weights.items() if not name.endswith("log_std")}
    networks.load_state_dict(without_fingerprints(weights), strict=takes_std)


def _guides(
    config: Config, task: Task, networks: dict[str, ActorCritic]
) -> list[Batch[np.ndarray]]:
    if not config.guide.dataset:
        return []
    dataset = datasets.read(config.guide.dataset, task.folders)
    episodes = dataset.episodes_for(task.spaces, config.env)
    dataset.require_log_probs()
    memory_width = networks[MAIN_POLICY].actor.memory_width
    return [as_batch([each], task.spaces, memory_width) for each in episodes]
