"""A trained policy as its user holds it: observations in, actions out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict
from numpy.typing import ArrayLike
from torch import Tensor

from dist_pg.errors import InputError
from dist_pg.policies.networks import ActorCritic
from dist_pg.spaces import Spaces


class Policy:
    """What `dist_pg.load` returns. A recurrent one remembers: `reset` it for each episode."""

    def __init__(self, networks: ActorCritic, spaces: Spaces) -> None:
        self._networks, self._actor, self._spaces = networks, networks.actor, spaces
        self._generator = torch.Generator()
        self._generator.seed()
        self.reset()

    def reset(self, *, seed: int | None = None) -> None:
        """Forget the episodes so far; `seed` makes the sampled actions repeatable."""
        self._memory = torch.zeros(1, self._actor.memory_width)
        self._batch_memory: Tensor | None = None
        if seed is not None:
            self._generator.manual_seed(seed)

    @torch.no_grad()
    def act(self, observation: Any, *, deterministic: bool = True) -> Any:
        """A member of the action space: the likeliest, or else a sample."""
        encoded = self._spaces.of_actor.observations.encode(self._with_key(observation))[None]
        features, self._memory = self._step(encoded, self._memory)
        return self._spaces.actions.decode(self._choose(features, deterministic))[0]

    @torch.no_grad()
    def act_batch(
        self,
        observations: Any,
        *,
        deterministic: bool = True,
        episode_starts: ArrayLike | None = None,
    ) -> Any:
        """One action for each observation, stacked as a Gymnasium vector environment takes them.

        `observations` is a list, or stacked as a vector environment gives them. A recurrent policy
        keeps one memory for each row, and clears those that `episode_starts` marks.
        """
        if isinstance(observations, list):
            observations = [self._with_key(each) for each in observations]
        else:
            observations = self._with_key(observations)
        encoded = self._spaces.of_actor.observations.encode_batch(observations)
        memory = self._memory_of_batch(len(encoded), episode_starts)
        features, self._batch_memory = self._step(encoded, memory)
        return self._spaces.actions.decode_stacked(self._choose(features, deterministic))

    @torch.no_grad()
    def value(self, observation: Any) -> float:
        """The expected discounted return, in units of reward. Ask before `act` remembers it."""
        encoded = self._spaces.observations.encode(observation)[None]
        features, _ = self._step(encoded, self._memory)
        critic_features = self._networks.critic_features(
            features, torch.from_numpy(encoded), torch.zeros(1)
        )
        return self._networks.critic(critic_features).item()

    def _with_key(self, observation: Any) -> Any:
        """Where `policy.critic_only` leaves the actor one key, its value alone will do."""
        space = self._spaces.of_actor.observation
        if self._spaces.critic_only and isinstance(space, Dict) and len(space) == 1:
            (key,) = space.spaces
            if not (isinstance(observation, Mapping) and key in observation):
                return {key: observation}
        return observation

    def _step(self, encoded: np.ndarray, memory: Tensor) -> tuple[Tensor, Tensor]:
        if not np.isfinite(encoded).all():
            raise InputError("The observation holds a NaN or an infinity.")
        return self._actor.step(torch.from_numpy(encoded), memory)

    def _choose(self, features: Tensor, deterministic: bool) -> np.ndarray:
        output, distribution = self._actor.output(features), self._actor.distribution
        if deterministic:
            return distribution.mode(output).numpy()
        return distribution.sample(output, self._generator).numpy()

    def _memory_of_batch(self, rows: int, episode_starts: ArrayLike | None) -> Tensor:
        memory, width = self._batch_memory, self._actor.memory_width
        if memory is None or not width:
            memory = torch.zeros(rows, width)
        if len(memory) != rows:
            raise InputError(
                f"This policy remembers {len(memory)} episodes, and got {rows} observations. "
                "Call reset() before a batch of another size."
            )
        if episode_starts is not None:
            starts = np.asarray(episode_starts, bool)
            if starts.shape != (rows,):
                raise InputError(f"episode_starts has shape {starts.shape}, not {(rows,)}.")
            memory[torch.tensor(starts)] = 0
        return memory
