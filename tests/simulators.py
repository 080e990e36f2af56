"""Vector environments, teams of agents and robots with known answers."""

import os
import re
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from pettingzoo import ParallelEnv

from tests.toys import Toy, first_to_claim


class Clock(Toy):
    """Observes its age and earns `pay`. Its episodes last `length` steps."""

    def __init__(self, length=3, ends="terminated", blind=False, pay=1.0):
        self.length, self.ends, self.blind, self.pay = length, ends, blind, pay

    def observe(self):
        return np.float32([1 if self.blind else self.age])

    def step(self, action):
        self.age += 1
        over = self.age == self.length
        flags = over and self.ends == "terminated", over and self.ends == "truncated"
        return self.observe(), self.pay, *flags, {"age": self.age}


def clocks(num_envs, mode="NextStep", **options):
    """The lengths differ, so that resets fall apart."""
    makers = [lambda row=row: Clock(**{"length": 3 + row} | options) for row in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


def clocks_in_processes(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Clock] * num_envs, context="fork")


class TensorClocks(VectorEnv):
    """As GPU simulators are: tensors that it overwrites, and a reset within the same step."""

    single_observation_space = Dict(age=Box(-np.inf, np.inf, (1,)))
    single_action_space = Box(-1, 1, (2,))

    def __init__(self, num_envs, final_key=None, blind=False, declares=True, pay=1.0, device="cpu"):
        self.num_envs, self.final_key, self.blind, self.pay = num_envs, final_key, blind, pay
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} if declares else {}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.age = torch.zeros(num_envs, device=device)
        self.shown = self.age.new_zeros(num_envs, 1)

    def reset(self, *, seed=None, options=None):
        self.age.zero_()
        return self.observe(), {}

    def step(self, action):
        assert isinstance(action, torch.Tensor) and action.shape == (self.num_envs, 2)
        assert action.device == self.age.device
        self.age += 1
        lengths = 3 + torch.arange(self.num_envs, device=action.device)
        over, info = self.age == lengths, {"age": self.age.clone()}
        if self.final_key:
            info[self.final_key] = {"age": self.observe()["age"].clone()}
        self.age[over] = 0
        reward = torch.full_like(self.age, self.pay, requires_grad=True)
        return self.observe(), reward, torch.zeros_like(over), over, info

    def observe(self):
        return {"age": self.shown.copy_(self.age[:, None] * (not self.blind) + self.blind)}


class Relay(ParallelEnv):
    """`early` acts at times 0 and 1, `late` at 2 to 4, and `steady` throughout.

    Each observes the time and its own number, and earns that number. The state is 10 * time.
    """

    metadata = {"name": "relay", "render_modes": []}  # noqa: RUF012
    possible_agents = ("early", "steady", "late")

    def __init__(self, bonus=0.0):
        self.bonus = bonus

    def observation_space(self, agent):
        return Box(0, 9, (2,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["early", "steady"]
        return self.observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        involved = self.agents + ["late"] * (self.time == 2)
        rewards = {agent: self.number(agent) + self.bonus for agent in actions}
        terminations = {agent: agent == "early" and self.time == 2 for agent in involved}
        truncations = dict.fromkeys(involved, self.time == 5)
        self.agents = [each for each in involved if not (terminations[each] or truncations[each])]
        infos = {agent: {} for agent in involved}
        return self.observe(involved), rewards, terminations, truncations, infos

    def number(self, agent):
        return 1 + self.possible_agents.index(agent)

    def observe(self, agents):
        return {agent: np.float32([self.time, self.number(agent)]) for agent in agents}

    def state(self):
        return np.float32([10 * self.time])


class Port(Toy):
    """Holds the file of its index while it lives, and fails if a living one has it."""

    def __init__(self, folder, index):
        from filelock import FileLock

        self.index, self.folder = index, Path(folder)
        self.lock = FileLock(self.folder / f"{index}.lock", timeout=0)
        try:
            self.lock.acquire()
        except TimeoutError:
            (self.folder / "clash").touch()
            raise
        (self.folder / f"{index}.used").touch()

    def act(self, action):
        if (self.folder / "exit").exists() and first_to_claim(self.folder, "exited"):
            os._exit(1)
        return 1.0, self.age == 5

    def close(self):
        (self.folder / f"{self.index}.closed").touch()
        self.lock.release()


def ports(num_envs, index, folder):
    return SyncVectorEnv([lambda row=row: Port(folder, index + row) for row in range(num_envs)])


class Windy(Toy):
    """The action should follow `cue`. A wind that no action changes adds a far larger reward."""

    observation_space = Dict(wind=Box(-9, 9, (1,)), cue=Box(-1, 1, (1,)))
    action_space = Box(-1, 1, (1,))

    def observe(self):
        self.wind, self.cue = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return {"wind": self.wind, "cue": self.cue}

    def act(self, action):
        return float(100 * self.wind[0] - (action[0] - self.cue[0]) ** 2), True


class Scripted(ParallelEnv):
    """Each agent's script has a letter for each step: it (a)cts, (p)auses, is (d)ead but listed, or
    is away (-). All are paid the step's number at every step, and observe the time and themselves.
    """

    metadata = Relay.metadata
    observation_space = staticmethod(lambda agent: Box(0, 99, (2,)))
    action_space = staticmethod(lambda agent: Discrete(2))

    def __init__(self, scripts):
        self.scripts, self.possible_agents = scripts, list(range(len(scripts)))

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        now = [script[self.time - 1 : self.time + 1].ljust(2, "-") for script in self.scripts]
        ended = {x: now[x] in ("a-", "ad") or now[x][0] == "d" for x in self.possible_agents}
        # One that is dead and listed is called so until the step that revives it.
        ended |= {x: False for x in self.possible_agents if now[x] == "da"}
        return self.observe(), dict.fromkeys(self.possible_agents, self.time), ended, {}, {}

    def observe(self):
        due = slice(self.time, self.time + 1)
        self.agents = [x for x, script in enumerate(self.scripts) if script[due] in ("a", "d")]
        return {x: np.float32([self.time, x]) for x in self.possible_agents}


def scripts_played(scripts):
    """The reward of each action by its observation, and each episode's return and length."""
    rewards, lives = {}, set()
    for agent, script in enumerate(scripts):
        times = [time for time, letter in enumerate(script) if letter == "a"]
        for time, start, stop in zip(
            times, [0, *times[1:]], [*times[1:], len(script)], strict=True
        ):
            rewards[time, agent] = sum(range(start + 1, stop + 1))
        for life in re.finditer("a(p*a)*", script):
            own = [rewards[time, agent] for time in times if life.start() <= time < life.end()]
            lives.add((sum(own), len(own)))
    return rewards, lives
