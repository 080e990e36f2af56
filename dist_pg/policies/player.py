"""Policies that play one environment outside training, and can be sent to another process."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError, in_user_code
from dist_pg.experience.snapshot import Weights
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.spaces import Spaces
from dist_pg.spaces.borrowing import columns_for
from dist_pg.spaces.random_actions import one_at_random


class Player:
    """It acts as its policy is served, and builds its network only once it has arrived."""

    def __init__(self, weights: Weights, spaces: Spaces, config: PolicyConfig) -> None:
        self.weights, self.spaces, self.config = weights, spaces.of_actor, config
        self.columns: np.ndarray | slice = slice(None)  # of the features that it is shown
        self._shown = self.spaces.observations
        self._policy: NumpyPolicy | None = None
        self._memory: np.ndarray | None = None

    @property
    def policy(self) -> NumpyPolicy:
        if self._policy is None:
            self._policy = NumpyPolicy(self.spaces, self.config)
            self._policy.adopt(self.weights)
        return self._policy

    def for_spaces(self, spaces: Spaces, name: str) -> Self:
        """In another run's task, whose observation may have more parts. `name` is for an error."""
        placed = copy.copy(self)
        placed.columns, placed._shown = columns_for(self.spaces, spaces, name), spaces.observations
        return placed

    def for_episode(self) -> Self:
        """The same network, with an empty memory of its own."""
        memory = np.zeros((1, self.policy.memory_width), np.float32)
        twin = copy.copy(self)
        twin._memory = memory
        return twin

    def act(self, observation: Any, generator: np.random.Generator) -> Any:
        assert self._memory is not None
        encoded = self._shown.encode(observation)[None, self.columns]
        if not np.isfinite(encoded).all():
            raise InputError("The observation holds a NaN or an infinity.")
        output, self._memory = self.policy.output(encoded, self._memory)
        return self.spaces.actions.decode(self.policy.served(output, generator))[0]


@dataclass(frozen=True)
class RandomPlayer:
    spaces: Spaces

    def for_episode(self) -> Self:
        return self

    def act(self, observation: Any, generator: np.random.Generator) -> Any:
        return one_at_random(self.spaces.of_actor, observation, generator)


@dataclass(frozen=True)
class RulePlayer:
    """The user's own function of the observation."""

    rule: Callable[[Any], Any]

    def for_episode(self) -> Self:
        return self

    def act(self, observation: Any, generator: np.random.Generator) -> Any:
        with in_user_code():
            return self.rule(observation)


AnyPlayer = Player | RandomPlayer | RulePlayer
Cast = Mapping[str, AnyPlayer]  # by policy


class TeamPlayer:
    """For one episode. Each agent has its own memory, and keeps it while it pauses."""

    def __init__(self, player_of: Callable[[Any], AnyPlayer | None]) -> None:
        """An agent with no player is left out."""
        self._player_of = player_of
        self._players: dict[Any, AnyPlayer] = {}

    def act(self, present: Any, generator: np.random.Generator) -> dict[Any, Any]:
        """`present` has observations by agent, and in `beginning` those whose episodes begin."""
        for agent in present.beginning:
            if player := self._player_of(agent):
                self._players[agent] = player.for_episode()
        players = self._players
        return {x: players[x].act(own, generator) for x, own in present.items() if x in players}


@dataclass(frozen=True)
class Borrowed:
    """The actors that a run has taken from other runs, by the name of its own policy.

    Its checkpoints hold them, so it does not need those runs again.
    """

    frozen: dict[str, Player] = field(default_factory=dict)  # A random one is not among them.
    teachers: dict[str, Player] = field(default_factory=dict)

    def frozen_cast(self, policies: Mapping[str, Spaces], names: tuple[str, ...]) -> Cast:
        return {
            name: self.frozen[name].for_spaces(policies[name], f"agents.frozen.{name}")
            if name in self.frozen
            else RandomPlayer(policies[name])
            for name in names
        }

    def settings(self) -> list[dict[str, Any]]:
        return [
            each.config.model_dump() for each in (*self.frozen.values(), *self.teachers.values())
        ]
