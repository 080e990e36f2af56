"""Whether a wide range of actions is real, as for watts, or a way to write "no bound".

The bounds cannot tell, but the environment can. Actions of size 1 hardly matter within a real range
of millions, and they matter a great deal where the bound only stands for infinity.
"""

import dataclasses
import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs import answers
from dist_pg.process import caller_state
from dist_pg.spaces import Spaces
from dist_pg.spaces.actions import Actions
from dist_pg.spaces.guesses import SURELY_REAL_RANGE, WIDEST_RANGE

# Up to this width, only a range that is symmetric about 0 can be a way to write "no bound".
_MOSTLY_REAL = 1e6
_STEPS = 32
_SLIGHT_ACTION = 0.25
# Effects are in units of a signal's spread at rest.
_LARGE_EFFECT = 0.5
_MARGIN = 10  # in favour of the bounds as they are written


def widest_real_range(make: Callable[[], gymnasium.Env], spaces: Spaces, by_agent: bool) -> float:
    """Only a range that is in doubt makes this build the environment and step it."""
    width, size = spaces.actions.widths, spaces.actions.continuous
    is_symmetric = (spaces.actions.low == -spaces.actions.high)[:size]
    in_doubt = width > np.where(is_symmetric, SURELY_REAL_RANGE, _MOSTLY_REAL)
    in_doubt &= width <= WIDEST_RANGE
    play = functools.partial(_outcomes, make, by_agent)
    for decade in np.unique(10 ** np.ceil(np.log10(width[in_doubt]))):
        entries = np.flatnonzero(in_doubt & (decade / 10 < width) & (width <= decade))
        is_real = _measured_as_real(play, spaces, entries)
        if is_real is None:
            # People write "no bound" as a huge number that is round, or the same on both sides.
            looks_made_up = all(map(_is_round, width[entries])) or is_symmetric[entries].all()
            is_real = decade <= _MOSTLY_REAL or not looks_made_up
        if not is_real:
            return float(decade / 10)
    return WIDEST_RANGE


def _is_round(width: float) -> bool:
    """Near a power of ten or of two, as 9,999,999 and the largest int32 are."""
    return any(abs(power - round(power)) < 1e-3 for power in (np.log10(width), np.log2(width)))


def _measured_as_real(
    play: Callable[[Spaces, np.ndarray], np.ndarray], spaces: Spaces, entries: np.ndarray
) -> bool | None:
    """None where the environment does not tell."""
    guesses = dataclasses.replace(spaces.guesses, widest_action_range=SURELY_REAL_RANGE)
    unbounded = dataclasses.replace(spaces, guesses=guesses)
    signs = np.zeros((_STEPS, spaces.actions.size))
    signs[:, entries] = np.random.default_rng(0).choice([-1, 1], (_STEPS, len(entries)))
    at_rest = play(unbounded, 0 * signs)
    # A signal that never moves is measured against its own size. One that is 0 has no measure.
    spread, first = at_rest.std(0), np.abs(at_rest[0])
    size = np.where(spread > 1e-9 * first, spread, first)
    if not (size.any() and np.array_equal(at_rest, play(unbounded, 0 * signs))):
        return None
    # Not against rest, since acting at all may have a cost of its own.
    slight = play(unbounded, _SLIGHT_ACTION * signs)

    def effect(strength: float) -> float:
        change = np.abs(play(unbounded, strength * signs) - slight).mean(0)
        return (change[size > 0] / size[size > 0]).max()

    # An action of size 1 has an effect of about 1 / width in a real range, and else of about 1.
    halfway = np.sqrt(spaces.actions.widths[entries].min() / guesses.action_scale)
    if effect(1) > _MARGIN / halfway:
        return False
    return True if 0 < effect(halfway) < _LARGE_EFFECT else None


def _outcomes(
    make: Callable[[], gymnasium.Env], by_agent: bool, spaces: Spaces, samples: np.ndarray
) -> np.ndarray:
    """For each of the policy's `samples`, a row of the reward and the next observation."""
    rows, episodes = [], 0
    # A new one each time, since a reset need not undo everything.
    with caller_state.preserved(), ExitStack() as stack:
        caller_state.seed_global_generators(0)
        env = stack.enter_context(make())
        observation = answers.reset(env, seed=episodes)[0]
        for action in spaces.actions.decode(samples):
            sent = {x: _for(env, x, spaces, action) for x in observation} if by_agent else action
            observation, reward, terminated, truncated, _ = answers.step(env, sent)
            if terminated or truncated:
                episodes += 1
                observation = answers.reset(env, seed=episodes)[0]
            each = _seen_by_alike(env, observation, spaces) if by_agent else [observation]
            seen = spaces.observations.encode(each[0]) if each else np.zeros(spaces.features)
            rows.append(np.append(seen, reward))
    return np.array(rows, np.float64)


def _for(env: Any, agent: Any, spaces: Spaces, action: Any) -> Any:
    """An agent with other actions rests."""
    if (own := env.spaces_of(agent)[1]) == spaces.action:
        return action
    actions = Actions(own)
    return actions.decode(np.zeros((1, actions.size)))[0]


def _seen_by_alike(env: Any, observations: dict[Any, Any], spaces: Spaces) -> list[Any]:
    return [observations[x] for x in observations if env.spaces_of(x)[0] == spaces.observation]
