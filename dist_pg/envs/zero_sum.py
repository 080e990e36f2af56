"""Whether two players' returns sum to a constant, as seen in games of random actions."""

import time

import numpy as np

from dist_pg.envs import answers
from dist_pg.envs.all_agents import AllAgents
from dist_pg.envs.task import Recipe
from dist_pg.spaces import Spaces
from dist_pg.spaces.random_actions import one_at_random

_ENOUGH_GAMES, _MOST_GAMES = 32, 256
_ENOUGH_STEPS, _MOST_STEPS, _MOST_SECONDS = 5_000, 30_000, 10.0
_TOLERANCE = 1e-5


def is_seen(recipe: Recipe, env: AllAgents, spaces: Spaces) -> bool:
    """Games that all end alike show nothing: two who have yet to find a shared reward do too."""
    generator, games = np.random.default_rng(0), list[list[float]]()
    deadline, present = time.monotonic() + _MOST_SECONDS, answers.reset(env, seed=0)[0]
    for step in range(_MOST_STEPS):
        actions = {
            x: one_at_random(recipe.named_policies.get(recipe.policy_of(x), spaces), own, generator)
            for x, own in present.items()
        }
        present, _, is_over, _, _ = answers.step(env, actions)
        if is_over:
            games.append([env.returns.get(player, 0.0) for player in recipe.players])
            is_constant, is_decisive = _signs(games)
            has_enough = len(games) >= _ENOUGH_GAMES or step >= _ENOUGH_STEPS
            if not is_constant or (is_decisive and has_enough) or len(games) == _MOST_GAMES:
                break
            present = answers.reset(env)[0]
        if time.monotonic() > deadline:
            break
    return bool(games) and all(_signs(games))


def _signs(games: list[list[float]]) -> tuple[bool, bool]:
    """Whether the sums are all the same, and whether the first player's returns are not."""
    returns = np.array(games)
    tolerance = _TOLERANCE * np.abs(returns).max()
    return np.ptp(returns.sum(1)) <= tolerance, np.ptp(returns[:, 0]) > tolerance
