"""What a pool needs to start workers. A learner on another node needs no simulator for it."""

import dataclasses
import pickle
import sys
from dataclasses import dataclass

import cloudpickle

from dist_pg.config import LearnerConfig
from dist_pg.distributed.connection import Connection
from dist_pg.distributed.seats import Seat
from dist_pg.envs.protocol import CanResize
from dist_pg.errors import InputError, summary
from dist_pg.sampling.sampler import Assignment


@dataclass(frozen=True)
class Hiring:
    assignment: bytes
    folders: list[str]
    variables: dict[str, str]
    keeps_envs: bool  # whether a worker's environments outlast a change of their number
    connection: Connection
    # This pool has every `pools`th of the run's workers, from the `pool`th on.
    pool: int = 0
    pools: int = 1
    first_number: int = 0  # Lower ones have been used, and with them their random streams.
    spare_seat: Seat | None = None  # reserved by the learner, for one worker

    @classmethod
    def of(cls, assignment: Assignment, connection: Connection) -> "Hiring":
        return cls(
            _pickled(assignment),
            [*assignment.task.folders, *(sys.path if connection.embedded else [])],
            connection.worker_variables | assignment.config.cluster.public_variables,
            issubclass(assignment.backend.envs, CanResize),
            connection,
        )


def _pickled(assignment: Assignment) -> bytes:
    config = assignment.config
    # Workers call none of the learner's functions, which may hold what cannot be pickled.
    plain = {"estimator": str(config.estimator), "learner": LearnerConfig()}
    for_workers = dataclasses.replace(assignment, config=config.model_copy(update=plain))
    try:
        return cloudpickle.dumps(for_workers)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            "The environment, a wrapper or the network cannot be sent to workers "
            f"({summary(error)}). Put it into a module, or set workers to 0."
        ) from None
