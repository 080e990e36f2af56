"""Kuhn poker as a PettingZoo `AECEnv`, and how much a policy of it can be exploited."""

import itertools
from collections.abc import Callable

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from pettingzoo import AECEnv

# What has happened when a player is to move: p is a pass or a fold, and b a bet or a call.
TURNS = "", "p", "b", "pb"
DEALS = list(itertools.permutations(range(3), 2))


def first_players_gain(cards: tuple[int, int], moves: str) -> int | None:
    """None while the hand goes on."""
    showdown = 1 if cards[0] > cards[1] else -1
    return {"pp": showdown, "bp": 1, "pbp": -1, "bb": 2 * showdown, "pbb": 2 * showdown}.get(moves)


class Kuhn(AECEnv):
    possible_agents = ("first", "second")

    def observation_space(self, agent: str) -> MultiDiscrete:
        return MultiDiscrete([3, len(TURNS)])

    def action_space(self, agent: str) -> Discrete:
        return Discrete(2)

    def reset(self, seed: int | None = None, options: object = None) -> None:
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        self.cards, self.moves = DEALS[self.generator.integers(len(DEALS))], ""
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self.infos = dict.fromkeys(self.agents, 0), {x: {} for x in self.agents}
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent: str) -> np.ndarray:
        turn = TURNS.index(self.moves) if self.moves in TURNS else 0
        return np.array([self.cards[self.possible_agents.index(agent)], turn])

    def step(self, action: int) -> None:
        self.moves += "pb"[action]
        self.agent_selection = self.possible_agents[len(self.moves) % 2]
        if gain := first_players_gain(self.cards, self.moves):
            self.rewards = {"first": gain, "second": -gain}
            self.terminations = dict.fromkeys(self.agents, True)


def exploitability(chance_of_betting: Callable[[int, int], float]) -> float:
    """Half of NashConv, for a function of the card and the turn. It tries every pure reply."""
    ours = {
        (card, moves): chance_of_betting(card, turn)
        for card in range(3)
        for turn, moves in enumerate(TURNS)
    }

    def gain(bets: dict, cards: tuple[int, int], moves: str = "") -> float:
        if end := first_players_gain(cards, moves):
            return end
        bet = bets[cards[len(moves) % 2], moves]
        return bet * gain(bets, cards, moves + "b") + (1 - bet) * gain(bets, cards, moves + "p")

    best = []
    for seat, sign in enumerate((1, -1)):
        own = [key for key in ours if len(key[1]) % 2 == seat]
        replies = (
            ours | dict(zip(own, x, strict=True)) for x in itertools.product((0, 1), repeat=6)
        )
        best.append(max(sign * np.mean([gain(each, cards) for cards in DEALS]) for each in replies))
    return float(np.mean(best))
