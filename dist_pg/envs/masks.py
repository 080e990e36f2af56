"""Action masks come in three customs. All become the observation's `action_mask` entry."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary, Space

from dist_pg.envs.wrapping import chains
from dist_pg.errors import InputError
from dist_pg.spaces import MASK_KEY
from dist_pg.spaces.actions import Actions

METHOD = "action_masks"
INFO_KEYS = MASK_KEY, "action_masks", "legal_action_mask"
_TAXI = "gymnasium.envs.toy_text.taxi"

# Where a mask is that has to be added to the observation. "unseen" is for an environment that
# could have one, but showed none at its reset.
Source = Literal["method", "info", "unseen"] | None


def source_of(env: gymnasium.Env, setting: str) -> Source:
    """`env` is from a kind's `one`. It may be reset."""
    if setting == "none" or _is_in(env.observation_space):
        return None
    if not Actions(env.action_space).choices:
        if setting == "info":
            raise InputError("An action mask needs an action space with discrete choices.")
        return None
    if setting == "info":
        return "info"
    if env.has_wrapper_attr(METHOD):
        return "method"
    # Taxi's mask only says which actions would change anything. All of them are legal.
    if any(type(layer).__module__ == _TAXI for layer in next(chains(env))):
        return None
    if _has_one_in_info(env):
        return "info"
    for chain in chains(env):
        own = [
            x for x in chain[:-1] if not type(x).__module__.startswith(("gymnasium.", "dist_pg."))
        ]
        is_alike = (
            isinstance(chain[-1], gymnasium.Env) and chain[-1].action_space == env.action_space
        )
        if own and is_alike and _has_one_in_info(chain[-1]):
            raise InputError(
                f"{type(own[0]).__name__} hides the info's {MASK_KEY}, so forbidden actions would "
                "be sent. Have it pass that on. To play without, set action_mask: none."
            )
    return "unseen"


def require_not_hidden(chains: Iterable[list[Any]]) -> None:
    """For an environment in which no mask was found. The chains are those of `wrapping.chains`."""
    for chain in chains:
        for outer, layer in itertools.pairwise(chain):
            if _is_in(_space_of_one(layer)):
                raise InputError(
                    f"{type(outer).__name__} hides the observation's {MASK_KEY}, so forbidden "
                    "actions would be sent. Leave it out, since dist_pg flattens observations "
                    f"itself, or add a method {METHOD}(). To play without, set action_mask: none."
                )


def in_info(info: Mapping[Any, Any] | None) -> Any:
    return next((info[key] for key in INFO_KEYS if info and info.get(key) is not None), None)


def missing(source: Source) -> InputError:
    giver = "info" if source == "info" else f"answer to {METHOD}()"
    return InputError(
        f"The environment's {giver} has no {MASK_KEY} for an action that is due. Give one at each "
        "reset and each step, or set action_mask: none."
    )


def space_for(action: Space) -> MultiBinary:
    return MultiBinary(sum(Actions(action).choices))


def beside(observation: Space, action: Space) -> Dict:
    return Dict({"observation": observation, MASK_KEY: space_for(action)})


def flat(mask: Any) -> np.ndarray:
    """One mask for each choice is as usual as one for all."""
    if isinstance(mask, Mapping):  # of a Dict action, whose choices are in this order
        return flat([flat(mask[key]) for key in sorted(mask, key=str)])
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        return np.concatenate([flat(part) for part in mask])
    values = mask.numpy(force=True) if hasattr(mask, "detach") else mask
    return (np.ravel(values) > 0).astype(np.int8)


class Masked(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, source: Source) -> None:
        super().__init__(env)
        self._source = source
        self.observation_space = beside(env.observation_space, env.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(observation, info, is_last=False), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation = self._with_mask(observation, info, is_last=terminated or truncated)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, observation: Any, info: Any, *, is_last: bool) -> dict[str, Any]:
        """An episode's last observation needs none, and then keeps the one before."""
        mask = in_info(info) if self._source == "info" else self.env.get_wrapper_attr(METHOD)()
        if mask is not None:
            self._mask = flat(mask)
        elif not is_last:
            raise missing(self._source)
        return {"observation": observation, MASK_KEY: self._mask}


def _has_one_in_info(env: gymnasium.Env) -> bool:
    with suppress(Exception, SystemExit):  # Whatever plays it next explains the fault.
        return in_info(env.reset(seed=0)[1]) is not None
    return False


def _is_in(space: Any) -> bool:
    return isinstance(space, Dict) and MASK_KEY in space.spaces


def _space_of_one(layer: Any) -> Any:
    """What one environment of a vector observes, or one agent."""
    for name in ("single_observation_space", "observation_space"):
        if (space := getattr(layer, name, None)) is not None:
            agents = getattr(layer, "possible_agents", None)
            return space(agents[0]) if callable(space) and agents else space
    return None
