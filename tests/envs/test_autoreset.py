"""A vector environment that does not say how it resets is tried."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.envs import autoreset, finding
from dist_pg.process.user_code import name_of
from tests.support import learn


class Silent(VectorEnv):
    single_observation_space, single_action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, num_envs, mode, shows="age", pays="end", length=3):
        """With no `length`, each step ends the episode with a chance of a third."""
        self.num_envs, self.metadata = num_envs, {}
        self.mode, self.shows, self.pays, self.length = mode, shows, pays, length

    def reset(self, *, seed=None, options=None):
        if options:
            self.age[options["reset_mask"]] = 0
        else:
            super().reset(seed=seed)
            self.age, self.ended = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
            self.noise = self.np_random.normal(size=self.num_envs)
        return self.observe(), {}

    def step(self, action):
        resting = self.ended & (self.mode == "NextStep")
        self.age, self.noise = self.age + 1, self.np_random.normal(size=self.num_envs)
        by_chance = self.np_random.random(self.num_envs) < 1 / 3
        self.ended = (self.age >= self.length if self.length else by_chance) & ~resting
        reward = {"end": self.ended * action, "always": action, "never": 0}[self.pays] * ~resting
        self.age[self.ended if self.mode == "SameStep" else resting] = 0
        return self.observe(), reward, self.ended, np.zeros_like(resting), {}

    def observe(self):
        return {"age": self.age, "noise": self.noise, "both": self.noise + self.age}[self.shows][
            :, None
        ]


def found(target, **kwargs):
    return finding.find(name_of(target), kwargs).autoreset_mode


@given(
    mode=st.sampled_from(["NextStep", "SameStep"]),
    shows=st.sampled_from(["age", "noise", "both"]),
    pays=st.sampled_from(["end", "always", "never"]),
    length=st.sampled_from([1, 2, 7, None]),
)
def test_the_trial_finds_the_mode_by_whatever_sign_there_is(mode, shows, pays, length):
    assert found(Silent, mode=mode, shows=shows, pays=pays, length=length) == AutoresetMode(mode)


def test_one_that_never_resets_by_itself_is_reset():
    assert found(Silent, mode="Disabled") == AutoresetMode.DISABLED


def test_nor_is_it_taken_for_another_kind_where_there_is_time_for_few_episodes(monkeypatch):
    monkeypatch.setattr(autoreset, "_MOST_EPISODES", 1)
    assert found(Silent, mode="Disabled", pays="always") == "unclear"
    assert found(Silent, mode="SameStep", pays="always") == AutoresetMode.SAME_STEP


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_gymnasiums_own_are_told_without_their_metadata(name, mode):
    class Muted(VectorEnv):
        def __init__(self, num_envs):
            makers = [lambda: gymnasium.make(name, max_episode_steps=30)] * num_envs
            vector = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
            self.num_envs, self.metadata, self.reset = num_envs, {}, vector.reset
            self.single_observation_space = vector.single_observation_space
            self.single_action_space = vector.single_action_space
            self.step = lambda action: (*vector.step(action)[:4], {})

    assert found(Muted) == mode


def test_where_the_trial_sees_no_end_the_first_one_stops_the_run(monkeypatch):
    monkeypatch.setattr(autoreset, "_LONGEST_EPISODE", 5)
    with pytest.raises(dist_pg.InputError, match="autoreset_mode"):
        learn(Silent, env_kwargs={"mode": "SameStep", "length": 20}, steps=256)


def test_one_that_fits_no_mode_is_refused():
    class Odd(Silent):
        def step(self, action):
            answer = super().step(action)
            self.age[self.ended] = -5  # Later episodes begin elsewhere.
            return answer

    with pytest.raises(dist_pg.InputError, match="autoreset_mode"):
        learn(Odd, env_kwargs={"mode": "SameStep"})
    assert found(Odd, mode="SameStep") == "unclear"  # A stored run can still be evaluated.
