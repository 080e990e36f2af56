"""The one interface to many environments, whatever kind of simulator is behind it.

Arrays have one row for each lane of a batch, which is an environment or an agent in one.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from dist_pg.envs.infos import InfoSums

# The `index` of the one environment that a command makes, and of a run's evaluations.
COMMAND_INDEX, EVALUATION_INDEX = 0, 1
FIRST_TRAINING_INDEX = 2
# First seeds lie below this. Many simulators take an int32, and add each environment's number.
SEEDS = 2**30


class Share(NamedTuple):
    """The environments that one process steps."""

    seeds: Sequence[int]  # one for each, and consecutive
    first_index: int = FIRST_TRAINING_INDEX  # The others follow it.
    threads: int = 1

    @property
    def indices(self) -> range:
        return range(self.first_index, self.first_index + len(self.seeds))


class Step(NamedTuple):
    """Arrays are new at each step. They may have gained lanes, which did not act in it."""

    observation: np.ndarray  # [B, row]; after an end, the next episode's first if that is known
    reward: np.ndarray  # [B], float64
    terminated: np.ndarray  # [B]
    truncated: np.ndarray  # [B]
    final_observations: dict[int, np.ndarray]  # by lane, for the episodes that ended
    # Where an action was taken; None for all. Elsewhere the reward is 0 and nothing ends: the
    # lane stood still, only reset, or had no agent.
    counted: np.ndarray | None = None
    # Where an action, of this step or an earlier one, has not had its whole outcome. Such a lane
    # keeps its observation and takes no other action, until the step that counts it.
    held: np.ndarray | None = None


class Envs(Protocol):
    infos: InfoSums

    def __init__(self, task: Any, share: Share) -> None:
        """`task` is a `Task`."""

    def reset(self) -> np.ndarray:
        """Start every environment from its seed. Called once."""

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        """With a mask, finish those lanes' episodes, and begin no other until it is gone."""

    def set_attributes(self, attributes: Mapping[str, Any]) -> None: ...

    def close(self) -> None: ...


class StandIns(Protocol):
    """Those who play some of the agents in one episode, and learn nothing from it."""

    agents: Container[Any]

    def act(self, present: Any) -> dict[Any, Any]:
        """For those of its agents that are in this `all_agents.Present`."""

    def end(self, returns: Mapping[Any, float]) -> None: ...


@runtime_checkable
class CanCutEpisodes(Protocol):
    """Others are not staggered."""

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        """Truncate these lanes' episodes after so many more steps, this once."""


@runtime_checkable
class CanResize(Protocol):
    """Others finish their episodes, and are then closed and built anew."""

    def resize(self, kept: int, added: Share) -> np.ndarray:
        """Keep the first `kept` as they are, and return the added ones' first observations."""
