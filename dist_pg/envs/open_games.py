"""Whether a game of turns hides nothing, as seen in games of random moves.

Such a game has a best play that needs no randomness (Zermelo, 1913). Where in doubt the answer is
no: a policy that samples is a little worse there, but elsewhere one that does not can be exploited.
"""

import time
from typing import NamedTuple

import numpy as np

from dist_pg.envs import answers
from dist_pg.envs.all_agents import AllAgents
from dist_pg.envs.task import Recipe
from dist_pg.spaces import Spaces
from dist_pg.spaces.random_actions import random_actions

_ROUNDS, _LEAST_CHANGED_MOVES, _MOST_MOVES, _MOST_SECONDS = 32, 8, 200, 10.0


class _Turn(NamedTuple):
    is_openers: bool  # Seats may be dealt at random.
    seen: bytes
    move: bytes


def hides_nothing(recipe: Recipe, env: AllAgents, spaces: Spaces) -> bool:
    """The same moves always make the same game, and another move always shows to the opponent."""
    generator, deadline, changed = np.random.default_rng(0), time.monotonic() + _MOST_SECONDS, 0
    for seed in range(_ROUNDS):
        turns, returns = _played(recipe, env, spaces, seed)
        if (turns, returns) != _played(recipe, env, spaces, seed):
            return False
        place = int(generator.integers(min(len(turns), seed + 1)))  # Openings hide the most.
        others = _played(recipe, env, spaces, seed, other_from=place)[0]
        if others[place].move != turns[place].move:
            first, second = (_shown_to_the_other(each, place) for each in (turns, others))
            if first and first == second:
                return False
            changed += bool(first and second)
        if time.monotonic() > deadline:
            break
    return changed >= _LEAST_CHANGED_MOVES


def _shown_to_the_other(turns: list[_Turn], place: int) -> bytes | None:
    return next((x.seen for x in turns[place:] if x.is_openers != turns[place].is_openers), None)


def _played(
    recipe: Recipe, env: AllAgents, spaces: Spaces, seed: int, other_from: int | None = None
) -> tuple[list[_Turn], list[float]]:
    """`seed` decides the moves, while the game's own luck is new each time."""
    generator, turns, is_over = np.random.default_rng(seed), list[_Turn](), False
    [opener] = present = answers.reset(env)[0]
    while not is_over and len(turns) < _MOST_MOVES:
        if len(turns) == other_from:
            generator = np.random.default_rng([seed, 1])
        [(mover, observation)] = present.items()
        own = recipe.named_policies.get(recipe.policy_of(mover), spaces).of_actor
        seen = own.observations.encode(observation)[None]
        move = random_actions(own, seen, generator)
        turns.append(_Turn(mover == opener, seen.tobytes(), move.tobytes()))
        present, _, is_over, _, _ = answers.step(env, {mover: own.actions.decode(move)[0]})
    return turns, sorted(env.returns.values())
