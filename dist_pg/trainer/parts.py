"""A config's parts. Building them checks the input; no process starts and no file is written."""

import dataclasses
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from dist_pg.config import Config, PolicyConfig
from dist_pg.config.layers import merge
from dist_pg.distributed import bundle
from dist_pg.envs import backends
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, summary
from dist_pg.learning.devices import choose_device, fastest_device
from dist_pg.learning.learner import Learner
from dist_pg.learning.network_checks import check_own_network
from dist_pg.learning.steps import Steps
from dist_pg.planning import targets
from dist_pg.policies.networks import Agent
from dist_pg.progress.meter import Totals
from dist_pg.sampling.sampler import Assignment
from dist_pg.sampling.seeds import Seeds
from dist_pg.storage import datasets, locations
from dist_pg.storage.checkpoints import CallbackData, Checkpoint
from dist_pg.trainer import machine
from dist_pg.trainer.callbacks import load_callbacks

if TYPE_CHECKING:
    from dist_pg.distributed.connection import Connection, EarlyStart
    from dist_pg.distributed.learners import LearnerGroup
    from dist_pg.distributed.pool import WorkerPool


class Parts:
    def __init__(
        self, config: Config, task: Task, attempt: int, early_ray: "EarlyStart | None" = None
    ) -> None:
        self.config, self.attempt, self.early_ray = config, attempt, early_ray
        self.seeds = Seeds(config.seed, attempt)
        backend, self._why_backend = backends.choose(task, config.sampling.backend)
        self.assignment = Assignment(config, task, backend, self.seeds)
        self._guides = _guides(config, task)
        self.on_cluster = False
        if config.workers and not early_ray:
            from dist_pg.distributed.connection import has_cluster

            self.on_cluster = has_cluster()
        self.evaluation_task = targets.evaluation_task(config, task)
        self.callbacks = load_callbacks(config)
        self.totals, self.callback_data = Totals(), CallbackData()
        targets.require_learner_functions(config)
        with machine.torch_for_learning(config.learner.threads):
            agent = Agent(task.spaces, config.policy, self.seeds.initial_weights())
            if config.policy.network:
                check_own_network(agent)
            # On a cluster Ray hands the GPUs out, even this node's.
            device = choose_device("cpu" if self.on_cluster else config.device)
            if config.learners > 1:
                device = torch.device("cpu")
            elif device.type == "cuda":
                device = fastest_device(config, task.spaces)
            self.learner = Learner(agent, config, device, self.seeds.minibatches(), self._guides)

    def resume_from(self, checkpoint: Checkpoint) -> None:
        try:
            self.learner.restore(checkpoint.state)
        except RuntimeError as error:
            raise InputError(
                f"The stored weights do not fit the network: {summary(error)}"
            ) from None
        # A new argument for the environment wins over what a callback once set under its name.
        old, new = checkpoint.config.env_kwargs, self.config.env_kwargs
        given = [name for name in new if name not in old or new[name] != old[name]]
        attributes = {
            name: value
            for name, value in checkpoint.callback_data.env_attributes.items()
            if name.removeprefix("_") not in given
        }
        for name in attributes:
            backends.require_settable(self.assignment.task, self.assignment.backend, name)
        self.totals = checkpoint.totals
        self.callback_data = dataclasses.replace(
            checkpoint.callback_data, env_attributes=attributes
        )
        if self.evaluation_task.kwargs != merge(
            checkpoint.config.env_kwargs, checkpoint.config.evaluation.env_kwargs
        ):
            # Returns in another environment cannot be compared with the best so far.
            self.totals = dataclasses.replace(self.totals, best_return=None)

    def start_from(self, source: Checkpoint) -> None:
        """Take another run's weights and normalizers, but not its progress or optimizer state."""
        ours, theirs = self.config, f"init_from {self.config.init_from}"
        self.assignment.task.spaces.require_same(source.spaces, ours=ours.env, theirs=theirs)
        for name in PolicyConfig.SHAPE:
            attribute = "critic_widths" if name == "critic_hidden" else name
            needed = getattr(source.config.policy, attribute)
            if getattr(ours.policy, attribute) != needed:
                raise InputError(f"{theirs} has another network; set policy.{name} to {needed}.")
        weights, keep_std = source.agent().state_dict(), ours.policy.keep_std
        if not keep_std:
            weights = {name: each for name, each in weights.items() if not name.endswith("log_std")}
        self.learner.agent.load_state_dict(weights, strict=keep_std)

    def connect(self, stack: ExitStack) -> "Connection":
        from dist_pg.distributed.connection import connect

        if self.early_ray:
            return self.early_ray.take_over(stack)
        config, shipped = self.config, None
        own_code = targets.own_code_folder(config, self.assignment.task)
        if self.on_cluster and own_code and not locations.in_job():
            staged = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shipped = bundle.stage(own_code, config.cluster.include, staged)
        gpus = torch.cuda.device_count() if config.learners > 1 else 0
        return stack.enter_context(connect(config.worker_count, gpus, shipped))

    def start_pool(
        self, stack: ExitStack, connection: "Connection", while_waiting: Callable[[], None]
    ) -> "WorkerPool":
        from dist_pg.distributed.pool import WorkerPool

        return stack.enter_context(closing(WorkerPool(self.assignment, connection, while_waiting)))

    def learner_group(self, stack: ExitStack) -> "LearnerGroup | None":
        """Other processes to learn in place of `learner`, where needed. Not yet started."""
        from dist_pg.distributed import placement
        from dist_pg.distributed.learners import Blueprint, LearnerGroup

        needs_placing = self.on_cluster or self.config.learners > 1
        if not needs_placing or (gpus := placement.learner_gpus(self.config)) is None:
            return None
        task = self.assignment.task
        blueprint = Blueprint(task.spaces, self.seeds.minibatches(), self._guides, task.folders)
        return stack.enter_context(closing(LearnerGroup(self.config, blueprint, gpus=gpus)))

    def summary(self, device: str) -> str:
        config, why = self.config, f" ({self._why_backend})" if self._why_backend else ""
        where = f"with {config.workers} workers" if config.workers else "in this process"
        return f"Learning on {device}. Sampling {where}, on {self.assignment.backend}{why}."

    def tags(self) -> dict[str, str]:
        return {
            "backend": self.assignment.backend,
            "device": self.learner.device_type,
            "steps": str(self.config.steps),
            "workers": str(self.config.workers),
        }


def _guides(config: Config, task: Task) -> list[Steps]:
    if not config.guide.dataset:
        return []
    dataset = datasets.read(config.guide.dataset, task.folders)
    episodes = dataset.episodes_for(task.spaces, config.env)
    dataset.require_log_probs()
    memory, cpu = config.policy.memory, torch.device("cpu")
    return [Steps.from_episodes([each], task.spaces, memory, cpu) for each in episodes]
