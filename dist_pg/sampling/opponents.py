"""Who plays beside the policies that learn: those that are frozen, and the league."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_pg.config import PolicyConfig
from dist_pg.envs.task import Task
from dist_pg.experience.snapshot import Opponent
from dist_pg.policies.player import Borrowed, Cast, Player, TeamPlayer

# Of the games. In the others both players learn.
LEAGUE_SHARE = 0.25


@dataclass
class _StandIns:
    agents: Container[Any]
    act: Callable[[Any], dict[Any, Any]]
    end: Callable[[Mapping[Any, float]], None]


class Opponents:
    def __init__(
        self, task: Task, config: PolicyConfig, borrowed: Borrowed, generator: np.random.Generator
    ) -> None:
        self._task, self._generator = task, generator
        # As the learner does, or its noise would count against it in the rating.
        self._config = config.model_copy(update={"serving": "sampled"})
        self._frozen = borrowed.frozen_cast(task.policies, task.frozen)
        self._frozen_agents = {x for x in task.policy_by_agent if task.policy_of(x) in task.frozen}
        self._earlier: tuple[int, Cast] | None = None
        self.matches: list[tuple[int, float]] = []  # since the last snapshot

    def adopt(self, opponent: Opponent | None) -> None:
        """The games under way keep the opponent that they began with."""
        self.matches = []
        if opponent and not (self._earlier and self._earlier[0] == opponent.version):
            cast = {
                name: Player(weights, self._task.policies[name], self._config)
                for name, weights in opponent.policies.items()
            }
            self._earlier = opponent.version, cast

    def for_episode(self) -> _StandIns | None:
        if self._frozen:
            return self._stand_ins(self._frozen_agents, self._frozen, lambda returns: None)
        if not self._earlier or self._generator.random() >= LEAGUE_SHARE:
            return None
        version, cast = self._earlier
        ours, theirs = self._task.players[:: 1 if self._generator.random() < 0.5 else -1]

        def end(returns: Mapping[Any, float]) -> None:
            self.matches.append((version, returns.get(ours, 0.0) - returns.get(theirs, 0.0)))

        return self._stand_ins({theirs}, cast, end)

    def _stand_ins(
        self, agents: set[Any], cast: Cast, end: Callable[[Mapping[Any, float]], None]
    ) -> _StandIns:
        team = TeamPlayer(lambda x: cast[self._task.policy_of(x)] if x in agents else None)
        return _StandIns(agents, lambda present: team.act(present, self._generator), end)
