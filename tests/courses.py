"""One small task with known values, in every form that a simulator may take.

An episode has three steps, which pay 10, 20 and 30. It shows 100 + its age, and a number that was
drawn at its start. Under a mask, the one legal action is the age.
"""

import functools
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from pettingzoo import ParallelEnv

import dist_pg

LENGTH, RETURN = 3, 60
SEEN = Box(0, 200, (2,))


class Course(gymnasium.Env):
    observation_space, action_space = SEEN, Discrete(LENGTH + 1)

    def __init__(self, ends="terminated", mask=None, seed=None):
        self.ends, self.mask = ends, mask
        self.own_generator = None if seed is None else np.random.default_rng(seed)
        if mask == "observation":
            self.observation_space = Dict(observation=SEEN, action_mask=MultiBinary(LENGTH + 1))
        if mask == "method":
            self.action_masks = self.legal

    def reset(self, *, seed=None, options=None):
        assert seed is None or 0 <= seed < 2**31
        super().reset(seed=seed)
        self.age, self.drawn = 0, (self.own_generator or self.np_random).random()
        return self.observe(), self.about()

    def step(self, action):
        assert not self.mask or action == self.age % (LENGTH + 1), "a forbidden action"
        self.age += 1
        flags = (self.age == LENGTH and self.ends == end for end in ("terminated", "truncated"))
        info = {"age": self.age, "deep": {"half": self.age / 2}, "is_success": self.age == LENGTH}
        return self.observe(), 10.0 * self.age, *flags, info | self.about()

    def legal(self):
        return np.eye(LENGTH + 1, dtype=np.int8)[self.age % (LENGTH + 1)]

    def observe(self):
        seen = np.float32([100 + self.age, self.drawn])
        is_dict = self.mask == "observation"
        return {"observation": seen, "action_mask": self.legal()} if is_dict else seen

    def about(self):
        return {"action_mask": self.legal()} if self.mask == "info" else {}


def single(normalized=False, **options):
    course = Course(**options)
    return NormalizeReward(NormalizeObservation(course)) if normalized else course


def vector(num_envs, mode="NextStep", **options):
    makers = [functools.partial(single, **options)] * num_envs
    return SyncVectorEnv(makers, autoreset_mode=mode)


def in_processes(num_envs, **options):
    return AsyncVectorEnv([functools.partial(single, **options)] * num_envs, context="fork")


def with_listed_infos(num_envs, **options):
    return gymnasium.wrappers.vector.DictInfoToList(vector(num_envs, **options))


class Unnamed(VectorEnv):
    """It does not say how it resets, and with `loses_finals` shows no sign of it either."""

    def __init__(self, num_envs, mode, loses_finals=False, **options):
        self.env = vector(num_envs, mode, **options)
        self.num_envs, self.metadata, self.loses_finals = num_envs, {}, loses_finals
        self.single_observation_space = self.env.single_observation_space
        self.single_action_space = self.env.single_action_space
        if options.get("mask") == "method":
            self.action_masks = lambda: np.stack(self.env.call("action_masks"))

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options=options)

    def step(self, actions):
        *answer, info = self.env.step(actions)
        return *answer, {
            key: info[key] for key in info if key != "final_obs" or not self.loses_finals
        }


class InTensors(VectorWrapper):
    def __init__(self, num_envs, **options):
        super().__init__(vector(num_envs, "SameStep", **options))

    def reset(self, **arguments):
        return as_tensors(self.env.reset(**arguments))

    def step(self, actions):
        return as_tensors(self.env.step(actions.numpy()))


def as_tensors(nested):
    import torch  # Workers start sooner without it.

    if isinstance(nested, dict):
        return {key: as_tensors(part) for key, part in nested.items()}
    if isinstance(nested, tuple):
        return tuple(map(as_tensors, nested))
    return nested if nested.dtype == object else torch.tensor(nested)


class Pair(ParallelEnv):
    """Two agents, each on a course of its own."""

    metadata, possible_agents = {}, ("left", "right")

    def __init__(self, **options):
        self.courses = {agent: Course(**options) for agent in self.possible_agents}
        if options.get("mask") == "method":
            self.action_masks = lambda: {x: course.legal() for x, course in self.courses.items()}

    def observation_space(self, agent):
        return self.courses[agent].observation_space

    def action_space(self, agent):
        return self.courses[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 10**6]
        return self.by_agent(
            x.reset(seed=s) for x, s in zip(self.courses.values(), seeds, strict=True)
        )

    def step(self, actions):
        answer = self.by_agent(self.courses[agent].step(actions[agent]) for agent in self.agents)
        self.agents = [x for x in self.agents if not (answer[2][x] or answer[3][x])]
        return answer

    def by_agent(self, answers):
        parts = zip(*answers, strict=True)
        return tuple(dict(zip(self.possible_agents, part, strict=True)) for part in parts)


def built_with_its_seed(seed=5):
    return Course(seed=seed)


def built_with_their_seeds(num_envs, seed=5):
    makers = [lambda row=row: Course(seed=seed + row) for row in range(num_envs)]
    return SyncVectorEnv(makers)


class Swing(dist_pg.MujocoTask):
    xml_file = str(Path(gymnasium.__file__).parent / "envs/mujoco/assets/inverted_pendulum.xml")

    def start(self, index, generator):
        self.qpos[index] = generator.uniform(-0.1, 0.1, 2)

    def observed(self):
        return [self.qpos, self.qvel]

    def outcome(self, action):
        return np.ones(len(action)), None


# Each form's target, and the arguments that choose it.
FORMS = {
    "single": ("single", {}),
    "next step": ("vector", {"mode": "NextStep"}),
    "same step": ("vector", {"mode": "SameStep"}),
    "no autoreset": ("vector", {"mode": "Disabled"}),
    "unnamed next step": ("Unnamed", {"mode": "NextStep"}),
    "unnamed same step": ("Unnamed", {"mode": "SameStep"}),
    "unnamed, no finals": ("Unnamed", {"mode": "SameStep", "loses_finals": True}),
    "unnamed no autoreset": ("Unnamed", {"mode": "Disabled"}),
    "in processes": ("in_processes", {}),
    "listed infos": ("with_listed_infos", {}),
    "tensors": ("InTensors", {}),
    "agents": ("Pair", {}),
}
