"""What the loop needs of a learner, whether it is in this process or on other nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

from dist_pg.config import Config
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.experience.snapshot import Snapshot


@dataclass(frozen=True)
class LearnerState:
    """All of a learner but its replays, on the CPU."""

    env_steps: int
    version: int
    tensors: dict[str, Tensor]  # as `policy/part.name`

    def part(self, name: str, policy: str = MAIN_POLICY) -> dict[str, Tensor]:
        return under(f"{policy}/{name}.", self.tensors)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}


class BaseLearner(ABC):
    config: Config
    device_type: str
    env_steps: int
    version: int

    def accepts(self, version: int) -> bool:
        """A lag below 0 is that of a batch from a policy that was lost with its learner."""
        return 0 <= self.version - version <= self.config.lag_bound

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def state(self) -> LearnerState | None:
        """None once an update has failed part way."""

    @abstractmethod
    def start_from(self, state: LearnerState, while_waiting: Callable[[], None]) -> None:
        """Also after this learner was lost. It may have to wait for a node."""
