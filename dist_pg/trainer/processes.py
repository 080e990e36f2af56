"""Where an attempt samples and learns: in this process, or on Ray. `stack` ends what is started."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from dist_pg.distributed import bundle
from dist_pg.distributed.address import has_cluster
from dist_pg.distributed.embedded import EmbeddedRay, import_ray
from dist_pg.planning import targets
from dist_pg.process import interrupts
from dist_pg.sampling.sources import InProcess
from dist_pg.storage import locations
from dist_pg.trainer.beginning import Beginning
from dist_pg.trainer.run_state import RunState

if TYPE_CHECKING:
    from dist_pg.distributed.connection import Connection


def start_in_process(state: RunState, env_attributes: Mapping[str, Any], stack: ExitStack) -> None:
    state.source = InProcess(state.assignment, env_attributes)
    stack.callback(interrupts.close_quietly, state.source.close)


def start_on_ray(
    state: RunState,
    beginning: Beginning,
    env_attributes: Mapping[str, Any],
    stack: ExitStack,
    *,
    embedded: EmbeddedRay | None,
    while_waiting: Callable[[], None],
) -> None:
    """`embedded` is a Ray that has been launched for this run already."""
    import_ray()
    from dist_pg.distributed import placement
    from dist_pg.distributed.learners import Blueprint, LearnerGroup
    from dist_pg.distributed.pool import WorkerPool

    config, task = state.config, state.assignment.task
    connection = _connect(state, embedded, stack)
    # The learner first: two runs, one with the GPU and one with the CPUs, would deadlock.
    needs_placing = not connection.embedded or config.learners > 1
    if needs_placing and (gpus := placement.learner_gpus(config)) is not None:
        seed = state.assignment.seeds.minibatches()
        blueprint = Blueprint(task.learning, seed, beginning.guides, task.folders, task.mirror)
        group = stack.enter_context(closing(LearnerGroup(config, blueprint, gpus=gpus)))
        learned = state.learner.state()
        assert learned
        group.start_from(learned, while_waiting)
        state.learner = group
    pool = stack.enter_context(closing(WorkerPool(state.assignment, connection, while_waiting)))
    state.source = state.pool = pool
    pool.set_env(env_attributes, revision=0)


def _connect(state: RunState, embedded: EmbeddedRay | None, stack: ExitStack) -> "Connection":
    from dist_pg.distributed.connection import connect

    config, shipped = state.config, None
    own_code = targets.own_code_folder(config, state.assignment.task)
    if own_code and has_cluster() and not locations.in_job():
        staged = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shipped = bundle.stage(own_code, config.cluster.include, staged)
    gpus = torch.cuda.device_count() if config.learners > 1 else 0
    return stack.enter_context(connect(config.worker_count, gpus, shipped, launched=embedded))
