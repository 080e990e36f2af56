import math

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import dist_pg
from dist_pg.learning.reward_search import LOG_STD_GROWTH, UPDATES_TO_END
from tests.support import learn, metrics, newest
from tests.toys import Toy


class Effort(Toy):
    """Charges for each action's square, and pays `pull` times the action."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, pull=0.0, ends=False):
        self.pull, self.ends = pull, ends

    def act(self, action):
        cost = np.square(action) @ [0.1, 0.3]
        return float(self.pull * action[0] - cost), self.ends and self.age == 10


def trained(updates, settings=None, **env_kwargs):
    env = gymnasium.wrappers.TimeLimit
    return learn(
        Effort,
        env_kwargs=env_kwargs,
        wrappers=[{env: {"max_episode_steps": 20}}],
        steps=64 * updates,
        **{"learner.schedule": "constant", "policy.initial_std": 0.45} | (settings or {}),
    )


def stds(result):
    return [row["policy/std"] for row in metrics(result.run_dir)]


def test_the_std_grows_up_to_1_while_rewards_are_only_costs():
    expected = [min(0.45 * math.exp(LOG_STD_GROWTH * update), 1) for update in range(35)]
    assert stds(trained(35)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "case",
    [{"pull": 1.0}, {"ends": True}, {"settings": {"learner.search_for_reward": False}}],
    ids=["a reward to follow", "episodes that end", "switched off"],
)
def test_otherwise_the_std_follows_its_gradient(case):
    assert stds(trained(10, **case))[-1] < 0.45


def test_a_task_that_has_taught_something_is_not_searched_after_a_resume():
    result = trained(UPDATES_TO_END + 1, pull=1.0)
    assert newest(result.run_dir).state.part("search")["informative_updates"] == UPDATES_TO_END
    before = stds(result)[-1]
    resumed = dist_pg.resume(result, steps=64 * 30, env_kwargs={"pull": 0.0})
    assert stds(resumed)[-1] < before
