"""Environments with known answers, and environments that misbehave on request."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from dist_pg.spaces import as_json


def toy(name, **options):
    def register(cls):
        gymnasium.register(f"{name}-v0", entry_point=f"tests.toys:{cls.__name__}", **options)
        return cls

    return register


class Toy(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        self.age += 1
        reward, terminated = self.act(action)
        return self.observe(), reward, terminated, False, {}

    def observe(self):
        return np.ones(1, np.float32)

    def act(self, action):
        return 1.0, False


@toy("Endless")
@toy("Constant", max_episode_steps=5)
class Constant(Toy):
    """Reward 1 for ever."""


@toy("Counting")
class Counting(Toy):
    """Observes its age, in a buffer that it reuses; reward 1; ends after `length` steps."""

    def __init__(self, length=3, **ignored):
        self.length, self.buffer = length, np.zeros(1, np.float32)

    def observe(self):
        self.buffer[0] = self.age
        return self.buffer

    def act(self, action):
        return 1.0, self.age == self.length


@toy("Ragged")
class Ragged(Toy):
    """Observes its age and some noise, and ends at random."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, continuous=False):
        self.action_space = Box(-1, 1, (2,)) if continuous else Discrete(3)

    def observe(self):
        return np.array([self.age, self.np_random.normal()], np.float32)

    def act(self, action):
        return float(np.sum(action)), self.np_random.random() < 0.2


@toy("Bandit")
class Bandit(Toy):
    def __init__(self, scale=1.0):
        self.scale = scale

    def act(self, action):
        return self.scale * float(action), True


@toy("Vandal", max_episode_steps=10)
class Vandal(Toy):
    action_space = Box(-1, 1, (2,))

    def act(self, action):
        assert self.action_space.contains(action)
        action[:] = 0
        return 0.0, False


@toy("Mistyped", max_episode_steps=10)
class Mistyped(Toy):
    def __init__(self, declares, returns):
        self.observation_space = Box(-1, 1, (2, 2), np.dtype(declares).type)
        self.action_space = Box(0, 100, (1,), np.dtype(declares).type)
        self.returns = returns

    def observe(self):
        return self.np_random.uniform(-1, 1, (2, 2)).astype(self.returns)

    def act(self, action):
        assert action.dtype == self.action_space.dtype
        return -np.abs(action - 80).astype(self.returns), False


@toy("Noise")
class Noise(Toy):
    """Shows its own random stream and the global one."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def observe(self):
        return np.array([self.np_random.random(), np.random.random()], np.float32)


@toy("Recall")
class Recall(Toy):
    """Shows a sign, then nothing; the last of five actions earns 1 if it names the sign."""

    observation_space = Box(-1, 1, (2,))

    def observe(self):
        if self.age == 0:
            self.cue = int(self.np_random.integers(2))
        return np.array([(2 * self.cue - 1) * (self.age == 0), self.age == 4], np.float32)

    def act(self, action):
        return float(self.age == 5 and action == self.cue), self.age == 5


@toy("Poisoned")
class Poisoned(Toy):
    def __init__(self, field):
        self.field = field

    def observe(self):
        return np.array([np.inf if self.age == 50 and "observation" in self.field else self.age])

    def act(self, action):
        reward = np.nan if self.age == 50 and self.field == "reward" else 1.0
        return reward, self.age == 50 and self.field == "final observation"


def first_to_claim(folder, name):
    try:
        (Path(folder) / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@toy("Faulty", max_episode_steps=10)
class Faulty(Noise):
    """Each fault happens once in all the processes that share `folder`."""

    def __init__(self, folder, faults):
        self.folder, self.faults = folder, faults

    def reset(self, *, seed=None, options=None):
        if seed is None and "hang" in self.faults and first_to_claim(self.folder, "hang"):
            time.sleep(600)
        return super().reset(seed=seed)

    def act(self, action):
        if "exit" in self.faults and first_to_claim(self.folder, "exit"):
            os._exit(1)
        if "raise" in self.faults and first_to_claim(self.folder, "raise"):
            raise OSError("the simulator hiccuped")
        return 1.0, False


@toy("Broken")
class Broken(Toy):
    def __init__(self, at=1):
        self.at = at

    def act(self, action):
        if self.age == self.at:
            raise ZeroDivisionError("the gearbox is missing")
        return 0.0, False


@toy("Sleepy", max_episode_steps=20)
class Sleepy(Toy):
    """Takes `seconds` a step, or ten times that if it is the first to claim `slow_claim`."""

    def __init__(self, seconds, slow_claim=None, features=1):
        self.seconds, self.slow_claim, self.slow = seconds, slow_claim, False
        self.observation_space = Box(-np.inf, np.inf, (features,))

    def reset(self, *, seed=None, options=None):
        if self.slow_claim and seed:  # The driver's own look at it has the seed 0.
            self.slow = first_to_claim(self.slow_claim, "slow")
        return super().reset(seed=seed)

    def observe(self):
        return np.full(self.observation_space.shape, os.getpid(), np.float32)

    def act(self, action):
        time.sleep(self.seconds * (10 if self.slow else 1))
        return float(action), False


@toy("Chatty", max_episode_steps=5)
class Chatty(Toy):
    def __init__(self):
        print("a banner from Python")
        os.write(1, b"a banner from C\n")


@toy("AnySpaces", max_episode_steps=4)
class AnySpaces(Toy):
    """Takes its spaces as JSON, and checks every action."""

    def __init__(self, spaces):
        self.observation_space = as_json.from_json(spaces["observation"])
        self.action_space = as_json.from_json(spaces["action"])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return self.observation_space.sample()

    def act(self, action):
        assert self.action_space.contains(action), action
        return float(self.np_random.random()), False


@toy("Masked", max_episode_steps=5)
class Masked(Toy):
    """Two of four actions are legal. Action 3 pays, and an illegal one raises."""

    action_space = Discrete(4)

    def __init__(self, custom):
        self.custom = custom
        if custom == "observation":
            self.observation_space = Dict(x=Toy.observation_space, action_mask=Box(0, 1, (4,)))
        if custom == "method":
            self.action_masks = lambda: self.mask > 0

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": self.mask}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": self.mask}

    def observe(self):
        self.mask = self.np_random.permutation(np.float32([1, 1, 0, 0]))
        plain = super().observe()
        return {"x": plain, "action_mask": self.mask} if self.custom == "observation" else plain

    def act(self, action):
        assert self.mask[action], "illegal"
        return float(action == 3), False


@toy("Bars")
class Bars(Toy):
    """A picture of a bar somewhere. Say whether it is upright."""

    observation_space = Box(0, 255, (16, 16, 1), np.uint8)

    def observe(self):
        self.upright, picture = self.np_random.integers(2), np.zeros((16, 16, 1), np.uint8)
        picture[self.np_random.integers(16)] = 255
        return picture.swapaxes(0, 1) if self.upright else picture

    def act(self, action):
        return float(action == self.upright), True


@toy("Informative", max_episode_steps=4)
class Informative(Toy):
    def __init__(self, **ignored):
        pass

    def step(self, action):
        info = {"dist@goal": np.array(2.5), "../x": {"ok": True}, "text": "hi", "nan": np.nan}
        return *super().step(action)[:4], info | ({"success": 1} if self.age == 4 else {})


@toy("Sloppy")
class Sloppy(Toy):
    def __init__(self, fault):
        self.fault = fault

    def observe(self):
        return np.float32([np.random.random()] * (2 if self.fault == "shape" else 1))

    def step(self, action):
        found = super().step(action)
        return found[:4] if self.fault == "old" else found


@toy("Levelled", max_episode_steps=2)
class Levelled(Toy):
    """Pays its `level` at each step. One process exits once the folder `poison` exists."""

    def __init__(self, level=0, poison=None):
        self.level, self.poison, self.goal = level, poison, None

    def observe(self):
        return np.float32([self.level])

    def act(self, action):
        if self.poison and Path(self.poison).exists() and first_to_claim(self.poison, "taken"):
            os._exit(1)
        return float(self.level), False


@toy("Duel", max_episode_steps=4)
class Duel(Toy):
    """Pays for an action that the newest policy of the league does not take."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (1,))
    league = ()

    def observe(self):
        self.seen = self.np_random.normal(size=2).astype(np.float32)
        return self.seen

    def act(self, action):
        theirs = self.league[-1].act(self.seen) if self.league else 0
        return float(np.abs(action - theirs).sum()), False


def grow_league(run):
    if run.updates % 8 == 0:
        run.state["league"] = [*run.state.get("league", []), run.policy()][-2:]
        run.set_env(league=run.state["league"])
        run.set(learner={"entropy_bonus": 0.01, "passes": 3})
