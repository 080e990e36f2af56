"""Where the loop gets its batches: the interface, and the source that needs no Ray."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot
from dist_pg.sampling.sampler import Assignment, Sampler


class Source(Protocol):
    @property
    def alive(self) -> int:
        """Workers that are sampling."""

    @property
    def restarts(self) -> int: ...

    def deliveries(self, snapshot: Snapshot) -> Iterator[Delivery]:
        """Give the workers this policy, then yield batches for as long as the caller takes them."""

    def set_env(self, attributes: Mapping[str, Any], revision: int) -> None:
        """On every environment: those of today's workers, and of any that join later."""

    def close(self) -> None: ...


class InProcess:
    """One sampler that takes turns with the learner, so that a run repeats bit for bit."""

    alive = 0
    restarts = 0

    def __init__(self, assignment: Assignment, env_attributes: Mapping[str, Any]) -> None:
        self._sampler = Sampler(assignment, worker=0, env_attributes=env_attributes)
        self._fragment = assignment.config.fragment

    def deliveries(self, snapshot: Snapshot) -> Iterator[Delivery]:
        while True:
            yield self._sampler.sample(snapshot, self._fragment)

    def set_env(self, attributes: Mapping[str, Any], revision: int) -> None:
        self._sampler.set_env(attributes, revision)

    def close(self) -> None:
        self._sampler.close()
