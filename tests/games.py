"""Small games whose answers are known."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import AECEnv, ParallelEnv


class Tiny(AECEnv):
    """A moves, B moves, and A moves again. Each observation is the number of the position.

    Both are paid at every move, and the game never zeroes the sums that `last` gives.
    """

    possible_agents = ("a", "b")
    # For each position after a move, what A gets for that move. B gets minus as much.
    PAY = (None, 0.5, -1, 2, 0, -3, 1, 4, -2, 0, 3, -1, 5, 2, -4)

    def observation_space(self, agent):
        return Discrete(15)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.position = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return self.position

    def step(self, action):
        self.position = 2 * self.position + 1 + action
        self.rewards = {"a": self.PAY[self.position], "b": -self.PAY[self.position]}
        self._accumulate_rewards()
        self.agent_selection = "b" if self.position in (1, 2) else "a"
        self.terminations = dict.fromkeys(self.agents, self.position > 6)


class Nim(AECEnv):
    """Take one or two stones, and no more than are left. Whoever takes the last one wins."""

    possible_agents = ("left", "right")

    def __init__(self, render_mode=None):
        self.metadata = {"render_modes": ["rgb_array"]}

    def observation_space(self, agent):
        return Dict(observation=Discrete(8), action_mask=MultiBinary(2))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stones = ["left", "right"], "left", 7
        self.rewards, self.infos = {"left": 0, "right": 0}, {"left": {}, "right": {}}
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)

    def observe(self, agent):
        return {"observation": self.stones, "action_mask": np.int8([1, self.stones > 1])}

    def step(self, action):
        assert action < self.stones
        self.stones -= 1 + action
        mover, other = self.agents[:: 1 if self.agent_selection == "left" else -1]
        self.agent_selection = other
        if not self.stones:
            self.rewards, self.terminations = {mover: 1, other: -1}, {mover: True, other: True}

    def render(self):
        return np.full((32, 32, 3), 30 * self.stones + 10, np.uint8)


class Knockout(AECEnv):
    """Three move in turn, for six moves. The second is out at the third move, which is not its own,
    and is paid 10 at the last."""

    possible_agents = (0, 1, 2)

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = [0, 1, 2], 0, 0
        self.rewards, self._cumulative_rewards = (
            dict.fromkeys(range(3), 0),
            dict.fromkeys(range(3), 0),
        )
        self.terminations, self.truncations = (dict.fromkeys(range(3), False) for _ in range(2))
        self.infos = {agent: {} for agent in range(3)}

    def observe(self, agent):
        return np.float32([self.moves, agent])

    def step(self, action):
        if self.terminations[self.agent_selection]:
            assert action is None
            self._was_dead_step(action)
            self.agent_selection = 2
            return
        self.moves += 1
        self.rewards = dict.fromkeys(self.agents, 1) | ({1: 10} if self.moves == 6 else {})
        if self.moves == 3:
            self.terminations[1] = True
        if self.moves == 6:
            self.truncations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.agents[
            (self.agents.index(self.agent_selection) + 1) % len(self.agents)
        ]


class Signs(ParallelEnv):
    """Each step shows a sign. A dial is paid for turning to it, and two switches for naming it."""

    possible_agents = ("dial", "switch_0", "switch_1")

    def observation_space(self, agent):
        return Box(-1, 1, (1,)) if agent == "dial" else Discrete(2)

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if agent == "dial" else Discrete(2)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        self.agents, self.age = list(self.possible_agents), 0
        return self.shown(), {}

    def shown(self):
        self.bit = int(self.generator.integers(2))
        return {"dial": np.float32([self.bit - 0.5]), "switch_0": self.bit, "switch_1": self.bit}

    def state(self):
        return np.float32([self.age])

    def step(self, actions):
        self.age += 1
        rewards = {agent: float(actions[agent] == self.bit) for agent in self.agents[1:]}
        rewards["dial"] = 10 - abs(float(actions["dial"][0]) - self.bit + 0.5)
        ends = dict.fromkeys(self.agents, self.age == 4)
        self.agents = [] if self.age == 4 else self.agents
        return self.shown(), rewards, ends, {}, {}


class Pennies(ParallelEnv):
    """Matching pennies, whose two returns sum to `total` plus `bonus` for each heads."""

    possible_agents = ("even", "odd")

    def __init__(self, total=0.0, bonus=0.0, stake=1.0):
        self.total, self.bonus, self.stake = total, bonus, stake

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = ["even", "odd"]
        return {"even": 0, "odd": 1}, {}

    def step(self, actions):
        won, self.agents = self.stake * (1 if actions["even"] == actions["odd"] else -1), []
        rewards = {"even": won + self.bonus * sum(actions.values()), "odd": self.total - won}
        return {"even": 0, "odd": 1}, rewards, {"even": True, "odd": True}, {}, {}
