"""Joining a Ray with the user's code, to train or to try a simulator out. It imports no torch."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dist_pg.config import Config
from dist_pg.distributed import bundle
from dist_pg.distributed.address import has_cluster
from dist_pg.distributed.embedded import EmbeddedRay, import_ray
from dist_pg.errors import InputError, TrainingError
from dist_pg.planning import elsewhere, targets
from dist_pg.process import user_code
from dist_pg.progress.waiting import Waiting
from dist_pg.storage import locations

if TYPE_CHECKING:
    from dist_pg.distributed.connection import Connection

T = TypeVar("T")


@contextmanager
def building_on_the_cluster() -> Iterator[None]:
    """For a run that is about to train: its workers' simulator is tried out where they will be."""
    with elsewhere.building_with(_call_on_the_cluster):
        yield


def _call_on_the_cluster(work: Callable[[], T], config: Config, folders: Sequence[str]) -> T:
    if not has_cluster():
        with user_code.importing_from(folders):
            return elsewhere.in_a_child(work, config)
    import_ray()
    from dist_pg.distributed import seats

    with ExitStack() as stack:
        stack.callback(os.chdir, Path.cwd())  # A node that shares the disk replaces a job's folder.
        connect_for(config, folders, None, stack)
        limit: dict[str, Any] = {"timeout": config.sampling.timeout, "setting": "sampling.timeout"}
        say = Waiting(lambda: f"a place with room for a worker, to build {config.env} once").say
        try:
            return seats.call(work, config, folders, while_waiting=say, **limit)
        except TrainingError as error:
            raise InputError(f"Cannot build {config.env} on the cluster: {error}") from None


def connect_for(
    config: Config, folders: Sequence[str], embedded: EmbeddedRay | None, stack: ExitStack
) -> "Connection":
    from dist_pg.distributed.connection import connect

    own_code, shipped, gpus = targets.own_code_folder(config, folders), None, 0
    if own_code and has_cluster() and not locations.in_job():
        staged = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shipped = bundle.stage(own_code, config.cluster.include, staged)
    if config.learners > 1:
        import torch

        gpus = torch.cuda.device_count()
    return stack.enter_context(connect(config.worker_count, gpus, shipped, launched=embedded))
