"""A run that ends no better than a random policy says so, and why."""

import pytest

import dist_pg
from dist_pg.config import validate
from dist_pg.progress.verdict import Returns, diagnosis
from tests.support import learn, train
from tests.toys import Toy

HEALTHY = {"policy/kl": 0.01, "learner/updates": 300, "weights/ess": 0.9, "episode/length": 500}
HEALTHY |= {"policy/std": 0.5, "policy/clipped_actions": 0.2, "exploration/need": 0}
RANDOM = Returns(0, 1, 32)


class Pay(Toy):
    """Each of its ten steps pays `wage` for the action 1."""

    def __init__(self, wage=1.0):
        self.wage = wage

    def act(self, action):
        return self.wage * float(action), self.age == 10


def said(evaluation=RANDOM, training=RANDOM, row=None, **given):
    config, rows = validate({"env": "X"} | given), [HEALTHY | (row or {})] * 3
    return diagnosis(config, rows, random=RANDOM, evaluation=evaluation, training=training)


def test_a_run_that_learns_knows_the_random_return_and_says_nothing(capfd):
    result = train(Pay, steps=64 * 20, run={"log_model": False})
    assert (result.evaluation_return, result.diagnosis) == (10, None)
    assert result.random_return == pytest.approx(5, abs=1.5)
    assert "random" not in capfd.readouterr().err


def test_one_that_finds_no_reward_says_so_in_its_last_line_and_its_result(capfd):
    env_kwargs = {"wage": 0, "max_episode_steps": 5}
    result = train(Pay, steps=64 * 40, env_kwargs=env_kwargs, run={"log_model": False})
    assert result.random_return == 0 and "rewards have shown nothing" in result.diagnosis
    assert capfd.readouterr().err.splitlines()[-1] == f"warning: {result.diagnosis}"
    assert dist_pg.resume(result).diagnosis == result.diagnosis


def test_random_actions_play_the_task_that_the_run_has_reached():
    def raise_wages(run):
        if run.updates == 3:
            run.set_env(wage=100.0)

    result = train(Pay, steps=64 * 20, callbacks=[raise_wages], run={"log_model": False})
    assert result.random_return == pytest.approx(500, abs=150)


def test_with_no_evaluation_there_is_no_verdict():
    result = learn(Pay, steps=64, env_kwargs={"wage": 0})
    assert (result.random_return, result.diagnosis) == (None, None)


@pytest.mark.parametrize(
    ("evaluation", "training", "is_better"),
    [
        (Returns(3, 1, 5), RANDOM, True),
        (Returns(0.3, 1, 5), Returns(0.2, 1, 32), False),
        (Returns(-0.1, 0, 5), Returns(0.8, 1, 32), True),  # Five episodes can be unlucky.
        (Returns(0.3, 1, 5), None, False),
        (Returns(-9, 1, 5), Returns(-9, 1, 32), False),
    ],
)
def test_a_lead_counts_only_beyond_chance(evaluation, training, is_better):
    assert (said(evaluation, training) is None) == is_better


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"training": Returns(9, 1, 32)}, "needs its randomness"),
        ({"training": Returns(9, 1, 32), "evaluation": Returns(3, 1, 5)}, "needs its randomness"),
        ({"row": {"learner/updates": 4}}, "too few updates (4)"),
        ({"row": {"policy/kl": 0}}, "hardly changes the policy"),
        ({"row": {"policy/kl": 3}}, "changes the policy too much"),
        ({"row": {"weights/ess": 0.01}}, "weights have collapsed"),
        ({"row": {"policy/std": 0.001}}, "stopped exploring"),
        ({"row": {"policy/clipped_actions": 0.95}}, "outside their range"),
        ({"gamma": 0.9}, "gamma 0.9 may hide"),
        ({}, "the observation may not show"),
    ],
)
def test_the_cause_follows_the_metrics(case, cause):
    assert cause in said(**case)
