"""A trained policy as its user holds it: observations in, actions out."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete
from numpy.typing import ArrayLike
from torch import Tensor

from dist_pg.errors import InputError
from dist_pg.policies.constants import RARE_LOG_RATIO
from dist_pg.policies.networks import Actor, ActorCritic
from dist_pg.process.caller_state import new_seed
from dist_pg.spaces import Spaces, usable


class Policy:
    """What `dist_pg.load` returns. `reset` one with a memory or a history for each episode."""

    def __init__(self, networks: ActorCritic, spaces: Spaces) -> None:
        self._networks, self._actor, self._spaces = networks, networks.actor, spaces
        self._is_seeded = False
        self.reset()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has draws of its own, unless the user has given the seed."""
        return vars(self) | ({} if self._is_seeded else {"_generator": _new_generator()})

    @functools.cached_property
    def _generator(self) -> torch.Generator:
        return _new_generator()

    def reset(self, *, seed: int | None = None) -> None:
        """Forget the episodes so far; `seed` makes the sampled actions repeatable."""
        self._memory = torch.zeros(1, self._actor.memory_width)
        self._batch_memory: Tensor | None = None
        if seed is not None:
            self._generator, self._is_seeded = torch.Generator().manual_seed(seed), True

    @torch.no_grad()
    def act(self, observation: Any, *, deterministic: bool | None = None) -> Any:
        """A member of the action space: the likeliest, a sample, or as `policy.serving` says."""
        encoded = self._spaces.of_actor.observations.encode(self._with_key(observation))[None]
        output, self._memory = checked_output(self._actor, self._spaces, encoded, self._memory)
        return self._spaces.actions.decode(self._choose(output, deterministic))[0]

    @torch.no_grad()
    def act_batch(
        self,
        observations: Any,
        *,
        deterministic: bool | None = None,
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
        output, self._batch_memory = checked_output(self._actor, self._spaces, encoded, memory)
        return self._spaces.actions.decode_stacked(self._choose(output, deterministic))

    @torch.no_grad()
    def probabilities(self, observation: Any) -> np.ndarray:
        """The chance that `act` gives each value of a Discrete action. It remembers nothing."""
        if not isinstance(self._spaces.action, Discrete):
            raise InputError("probabilities is for a Discrete action space.")
        encoded = self._spaces.of_actor.observations.encode(self._with_key(observation))[None]
        output = checked_output(self._actor, self._spaces, encoded, self._memory)[0][0].double()
        if not self._actor.is_served_by_sampling:
            return (torch.arange(len(output)) == output.argmax()).double().numpy()
        return output.where(output - output.max() >= RARE_LOG_RATIO, -torch.inf).softmax(0).numpy()

    @torch.no_grad()
    def value(self, observation: Any, *, step: int = 0) -> float:
        """The expected discounted return, in units of reward. Ask before `act` remembers it.

        Where the run took its time limit for the end, that is of the steps left after `step`.
        """
        encoded = self._spaces.observations.encode(observation)[None]
        usable.require_in_space(self._spaces, encoded)
        seen, age = torch.from_numpy(encoded), torch.tensor([step])
        features, _ = self._actor.step(seen, self._memory)
        critic = self._networks.critic
        value = critic(self._networks.critic_features(features, seen, age), age)
        return (value * critic.level.going_on(age, torch.tensor(True))).item()

    def _with_key(self, observation: Any) -> Any:
        """Where `policy.critic_only` leaves the actor one key, its value alone will do."""
        space = self._spaces.of_actor.observation
        if self._spaces.critic_only and isinstance(space, Dict) and len(space) == 1:
            (key,) = space.spaces
            if not (isinstance(observation, Mapping) and key in observation):
                return {key: observation}
        return observation

    def _choose(self, output: Tensor, deterministic: bool | None) -> np.ndarray:
        distribution = self._actor.distribution
        if deterministic is None and self._actor.is_served_by_sampling:
            return self._actor.served(output, self._generator).numpy()
        if deterministic or deterministic is None:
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
            memory = memory.masked_fill(torch.tensor(starts)[:, None], 0)
        return memory


def checked_output(
    actor: Actor, spaces: Spaces, encoded: np.ndarray, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """The network's output for `[B, features]`, and the memory after them."""
    usable.require_in_space(spaces.of_actor, encoded)
    output, memory = actor.output_and_memory(torch.from_numpy(encoded), memory)
    if not np.isfinite(output.numpy()).all():
        raise InputError("The policy's network gives a NaN or an infinity for this observation.")
    return output, memory


def _new_generator() -> torch.Generator:
    return torch.Generator().manual_seed(new_seed())
