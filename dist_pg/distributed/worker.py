"""A rollout worker on Ray: a `Sampler` that reports its failures as values."""

import os
import traceback
from dataclasses import dataclass
from typing import Any

import cloudpickle
from threadpoolctl import threadpool_limits

from dist_pg.distributed import messages
from dist_pg.distributed.seats import Seat
from dist_pg.errors import EnvironmentExited, InputError, TrainingError
from dist_pg.experience.delivery import Delivery
from dist_pg.process.user_code import importing_from
from dist_pg.sampling.sampler import Sampler


@dataclass(frozen=True)
class Failure:
    message: str
    fatal: bool = False  # a new worker would fail in the same way
    lost: bool = False  # the process, its node or its answer, and not an exception


class RolloutWorker:
    def placed(self, seat: Seat | None) -> Seat:
        """Answers once Ray has found room for this worker. It may have been given a `seat`."""
        if seat:
            seat.take()
        return Seat.here()

    def start(
        self,
        assignment: bytes,
        number: int,
        folders: list[str],
        variables: dict[str, str],
        env_attributes: dict[str, Any],
        envs: int,
        first_index: int,
        revision: int,
    ) -> Failure | None:
        """The assignment stays serialized until the modules that it names can be imported."""
        os.environ.update(variables)
        self._revision = revision
        try:
            with importing_from(folders):
                shared = cloudpickle.loads(assignment)
                self._sampler = Sampler(shared, number, env_attributes, envs, first_index, revision)
        except Exception as error:
            return _failure(error)
        # Only now, since the sampler may have loaded torch.
        threadpool_limits(shared.config.cluster.threads_per_worker)
        return None

    def sample(self, order: bytes, snapshot: bytes | None) -> Delivery | bytes | Failure:
        """With no snapshot, under the last one."""
        try:
            fragment, envs, first_index, env_attributes, revision = messages.unpack(order)
            if snapshot:
                self._snapshot = messages.unpack(snapshot)
            if env_attributes or revision != self._revision:
                self._sampler.set_env(env_attributes, revision)
                self._revision = revision
            self._sampler.resize(envs, first_index)
            return messages.pack_if_small(self._sampler.sample(self._snapshot, fragment))
        except Exception as error:
            return _failure(error)

    def close(self) -> None:
        self._sampler.close()


def _failure(error: Exception) -> Failure:
    if isinstance(error, TrainingError | InputError):
        return Failure(str(error), fatal=not isinstance(error, EnvironmentExited))
    return Failure(traceback.format_exc().strip())
