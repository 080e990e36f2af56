"""A snapshot's policy for one environment, which can be sent to another process."""

import copy
from typing import Any

import numpy as np

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError
from dist_pg.experience.snapshot import Weights
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.spaces import Spaces


class Player:
    """It acts deterministically, and builds its network only once it has arrived."""

    def __init__(self, weights: Weights, spaces: Spaces, config: PolicyConfig) -> None:
        self._weights, self._spaces, self._config = weights, spaces.of_actor, config
        self._policy: NumpyPolicy | None = None
        self.reset()

    def reset(self) -> None:
        self._memory = np.zeros((1, self._config.memory), np.float32)

    def act(self, observation: Any) -> Any:
        policy = self._built()
        encoded = self._spaces.observations.encode(observation)[None]
        if not np.isfinite(encoded).all():
            raise InputError("The observation holds a NaN or an infinity.")
        output, self._memory = policy.output(encoded, self._memory)
        return self._spaces.actions.decode(policy.sample(output, None))[0]

    def twin(self) -> "Player":
        """The same network, with a memory of its own."""
        self._built()
        twin = copy.copy(self)
        twin.reset()
        return twin

    def _built(self) -> NumpyPolicy:
        if self._policy is None:
            self._policy = NumpyPolicy(self._spaces, self._config)
            self._policy.adopt(self._weights)
        return self._policy


class TeamPlayer:
    """One policy for each agent, which keeps its memory while the agent pauses."""

    def __init__(self, player: Player) -> None:
        self._player = player
        self.reset()

    def reset(self) -> None:
        self._players: dict[Any, Player] = {}

    def act(self, observations: Any) -> dict[Any, Any]:
        """`observations` is by agent, and names in `beginning` those whose episodes begin."""
        self._players |= {agent: self._player.twin() for agent in observations.beginning}
        return {agent: self._players[agent].act(own) for agent, own in observations.items()}
