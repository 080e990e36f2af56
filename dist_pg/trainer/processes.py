"""Where an attempt samples and learns: in this process, or on Ray. `stack` ends what is started."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from dist_pg.distributed.embedded import EmbeddedRay, import_ray
from dist_pg.distributed.feed import OwnFeed
from dist_pg.errors import TrainingError
from dist_pg.planning import elsewhere
from dist_pg.process import child_process, interrupts
from dist_pg.sampling.sources import InProcess
from dist_pg.trainer.beginning import Beginning
from dist_pg.trainer.joining import connect_for
from dist_pg.trainer.run_state import RunState

T = TypeVar("T")


def start_in_process(
    state: RunState, beginning: Beginning, env_attributes: Mapping[str, Any], stack: ExitStack
) -> None:
    state.source = InProcess(state.assignment, env_attributes)
    state.feed = OwnFeed(beginning.learner, state.source)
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
    from dist_pg.distributed.hiring import Hiring
    from dist_pg.distributed.learners import LearnerGroup
    from dist_pg.distributed.pool import WorkerPool
    from dist_pg.distributed.rank import Blueprint

    config, task = state.config, state.assignment.task
    connection = connect_for(config, task.folders, embedded, stack)
    hiring = Hiring.of(state.assignment, connection)
    if place := placement.for_learners(config, is_embedded=connection.embedded):
        seed = state.assignment.seeds.minibatches()
        blueprint = Blueprint(task.learning, seed, beginning.guides, task.folders, task.mirror)
        group = stack.enter_context(closing(LearnerGroup(config, blueprint, hiring, place)))
        learned = state.learner.state()
        assert learned
        group.start_from(learned, while_waiting)
        state.learner = state.feed = group
        state.source = state.pool = group.workers
    else:
        pool = stack.enter_context(closing(WorkerPool(hiring, config, while_waiting)))
        state.feed = OwnFeed(beginning.learner, pool)
        state.source = state.pool = pool
    state.source.set_env(env_attributes, revision=0)


def call_beside_a_worker(state: RunState, work: Callable[[], T], **limits: Any) -> T:
    """`child_process.call`, on a worker's node and GPU if the simulator may need those."""
    pool, task = state.pool, state.assignment.task
    if not pool or pool.is_embedded or not elsewhere.is_only_for_workers(task, state.config):
        return child_process.call(work, **limits)
    from dist_pg.distributed import seats

    if not (seat := pool.seat):
        raise TrainingError("no worker has a place on the cluster")
    return seats.call(work, state.config, task.folders, seat, **limits)
