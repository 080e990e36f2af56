import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import dist_pg
from tests.support import by_lane, learn, parts


class Steady(gymnasium.Env):
    """Pays 1 for ever, and shows nothing of the time."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, False, False, {}


class Savings(gymnasium.Env):
    """A coin that is put by is worth 2 on the last of 90 days, and 1 if it is spent at once."""

    observation_space, action_space = Box(0, 90, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.day = self.saved = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.day, self.saved = self.day + 1, self.saved + action
        reward = 1 - action + (self.day == 90) * 2 * self.saved
        return np.float32([self.day, self.saved]), float(reward), False, False, {}


def test_each_step_knows_how_much_of_the_limit_has_passed_across_batches():
    settings = {"env_kwargs.max_episode_steps": 5, "sampling.stagger": False}
    learner, sampler = parts(f"{__name__}:Steady", **settings)
    _, second = (sampler.sample(learner.snapshot(), 4).batches[0] for _ in range(2))
    assert by_lane(second, "elapsed")[-1].tolist() == pytest.approx([0.8, 0, 0.2, 0.4])
    assert second.final_elapsed.tolist() == pytest.approx([1, 0.6] * 4)


@pytest.mark.parametrize(
    ("given", "value"), [({}, sum(0.995**t for t in range(5))), ({"gamma": 0.9}, 10)]
)
def test_a_short_limit_is_the_end_unless_gamma_is_given(given, value):
    result = learn(Steady, steps=64 * 100, env_kwargs={"max_episode_steps": 5}, **given)
    assert dist_pg.load(result).value([0.0]) == pytest.approx(value, rel=0.02)


@pytest.mark.slow
def test_the_defaults_wait_for_a_payoff_at_the_end_of_the_episode():
    quick = {"workers": 0, "tracking_uri": "none", "run.log_model": False}
    result = dist_pg.train(Savings, steps=100_000, env_kwargs={"max_episode_steps": 90}, **quick)
    assert result.evaluation_return > 0.9 * 2 * 90
