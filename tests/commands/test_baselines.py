"""`evaluate`: is it better than what we have?"""

import random
from statistics import fmean

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dist_pg
from dist_pg.evaluation import intervals
from tests.support import learn


class Luck(gymnasium.Env):
    """Each step pays the action, and much more by chance. A 1 uses up further draws."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = 100 * self.np_random.random() + 100 * random.random()
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.np_random.random(int(action))
        return np.zeros(1, np.float32), self.luck + action, True, False, {}


def always_one(observation):
    return 1


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=30).filter(lambda x: np.ptp(x) > 1e-3))
def test_the_interval_is_students(values):
    wanted = stats.ttest_1samp(values, 0).confidence_interval()
    assert intervals.of_mean(values) == pytest.approx(wanted, rel=1e-6, abs=1e-6)


def test_the_same_seeds_show_a_lead_far_below_the_spread(command):
    run = learn(Luck, steps=64)
    own = dist_pg.load(run).act([0])
    found = dist_pg.evaluate(run, 20, baseline=lambda observation: 1 - own)
    low, high = found.return_interval
    assert high - low > 20 and fmean([low, high]) == pytest.approx(found.return_mean)
    assert (found.lead_mean, *found.lead_interval) == pytest.approx([2 * own - 1] * 3)
    assert found.baseline_return_mean == pytest.approx(found.return_mean - found.lead_mean)
    assert dist_pg.evaluate(run, 5, baseline=run).lead_interval == (0, 0)
    assert 0 < abs(dist_pg.evaluate(run, 20, baseline="random").lead_mean) < 1
    assert dist_pg.evaluate(run, 1).return_interval is dist_pg.evaluate(run, 2).lead_mean is None
    named = command("evaluate", run.run_dir, "--baseline", f"{__name__}:always_one", "--json")
    assert named.json["lead_interval"] == pytest.approx([own - 1] * 2)
    with pytest.raises(dist_pg.InputError, match="baseline takes a function"):
        dist_pg.evaluate(run, baseline=3)


def test_a_baseline_takes_the_runs_place_in_its_matches():
    run = learn("envpool:TicTacToe-v1", steps=64)
    found = dist_pg.evaluate(run, 10, opponent="random", baseline=run)
    assert found.lead_interval == (0, 0) and found.return_std > 0
