"""What the loop needs of a learner, whether it is in this process or on other nodes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from dist_pg.config import Config
from dist_pg.experience.batch import Batch, Snapshot


@dataclass(frozen=True)
class LearnerState:
    """All of a learner but its replay, on the CPU."""

    env_steps: int
    version: int
    tensors: dict[str, Tensor]

    def part(self, name: str) -> dict[str, Tensor]:
        prefix = f"{name}."
        keys = (key for key in self.tensors if key.startswith(prefix))
        return {key.removeprefix(prefix): self.tensors[key] for key in keys}


class BaseLearner(ABC):
    config: Config
    device_type: str
    env_steps: int
    version: int

    def accepts(self, batch: Batch) -> bool:
        """A lag below 0 is that of a batch from a policy that was lost with its learner."""
        return 0 <= self.version - batch.version <= self.config.lag_bound

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def update(self, batches: Sequence[Batch]) -> dict[str, float]:
        """Train on the window with these accepted batches added, and return the metrics."""

    @abstractmethod
    def state(self) -> LearnerState | None:
        """None once an update has failed part way."""
