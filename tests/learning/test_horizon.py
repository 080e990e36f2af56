import math
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.learning import horizon
from dist_pg.policies.value_level import ValueLevel
from tests.support import batch_of, by_lane, learn, main, metrics, on_cpu, parts, shake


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


class OwnClock(Steady):
    """It ends its own episodes after 5 steps, and declares no limit."""

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return super().reset()

    def step(self, action):
        self.age += 1
        is_over = self.age == 5
        return *super().step(action)[:2], is_over and self.terminates, is_over, {}


class Wheel(Steady):
    """Rewards go round, as it shows, and it never ends."""

    def __init__(self, jitter=0.0):
        self.jitter = jitter

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.place = self.np_random.integers(2)
        return np.float32([self.place]), {}

    def step(self, action):
        reward, self.place = self.place + self.jitter * self.np_random.normal(), 1 - self.place
        return np.float32([self.place]), reward, False, False, {}


class Lottery(Steady):
    """Its place wanders slowly and at random, and pays: no critic can foresee where to."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.place = self.np_random.normal()
        return np.float32([self.place]), {}

    def step(self, action):
        self.place = 0.98 * self.place + 0.2 * self.np_random.normal()
        return np.float32([self.place]), self.place, False, False, {}


def gammas(result):
    return [row["learner/gamma"] for row in metrics(result.run_dir)]


def test_each_step_knows_its_episodes_age_across_batches():
    settings = {"env_kwargs.max_episode_steps": 5, "sampling.stagger": False}
    learner, sampler = parts(f"{__name__}:Steady", **settings)
    _, second = (sampler.sample(learner.snapshot(), 4).batches[0] for _ in range(2))
    assert (by_lane(second, "age")[-1].tolist(), second.time_limit) == ([4, 0, 1, 2], 5)


@given(
    gamma=st.floats(0, 0.99),
    limit=st.integers(1, 50) | st.just(math.inf),
    ending=st.floats(0, 1),
    age=st.integers(0, 49),
)
def test_the_level_is_the_sum_of_a_steady_reward(gamma, limit, ending, age):
    level, age = ValueLevel(), min(age, limit - 1)
    for name, value in {"gamma": gamma, "time_limit": limit, "ending": ending, "reward": 3}.items():
        getattr(level, name).fill_(value)
    steps = np.arange(3000)
    rewards = np.where(age + steps < limit, 3, 3 * (1 - ending))
    assert level(torch.tensor([age])).item() == pytest.approx(rewards @ gamma**steps, rel=1e-9)


@pytest.mark.parametrize("gamma", [0.0, 0.9, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_centring_leaves_no_mean_td_error_and_the_critic_gives_the_centred_values(gamma, seed):
    learner, _ = parts("Counting", gamma=gamma, gae_lambda=0, estimator="gae")
    policy, random = main(learner), np.random.default_rng(seed).random
    shake(policy.networks.critic)
    ends = {"terminated": random((8, 4)) < 0.1, "truncated": np.arange(32).reshape(8, 4) >= 28}
    batch = batch_of(random((8, 4, 1)), reward=5 + random((8, 4)), **ends)
    batch = on_cpu(replace(batch, time_limit=8))
    with torch.no_grad():
        scored = policy.prepare([batch], learner.config, 0, 0).update.scored
        again = policy.networks.critic(scored.critic_inputs, batch.age)
    assert (scored.value_target - scored.value).mean().item() == pytest.approx(0, abs=1e-4)
    torch.testing.assert_close(again, scored.value)


@pytest.mark.parametrize(("given", "values"), [({}, [5, 2, 0]), ({"gamma": 0.9}, [10] * 3)])
def test_a_limit_within_the_horizon_is_the_end_unless_gamma_is_given(given, values):
    result = learn(Steady, steps=64 * 20, env_kwargs={"max_episode_steps": 5}, **given)
    found = [dist_pg.load(result).value([0.0], step=step) for step in (0, 3, 5)]
    assert found == pytest.approx(values, rel=0.02)


@pytest.mark.parametrize("terminates", [False, True])
def test_so_is_a_limit_that_the_environment_keeps_to_itself(terminates):
    result = learn(OwnClock, steps=64 * 20, env_kwargs={"terminates": terminates})
    found = [dist_pg.load(result).value([0.0], step=step) for step in (0, 3)]
    assert found == pytest.approx([5, 2], rel=0.02)


def test_an_episode_that_outlives_a_limit_ends_the_belief_in_it():
    learner, _ = parts("Counting")

    def limit_after(steps, ends, declared=None):
        truncated = np.arange(steps)[:, None].repeat(4, 1) == (steps - 1 if ends else -1)
        batch = replace(batch_of(np.zeros((steps, 4, 1)), truncated=truncated), time_limit=declared)
        main(learner).horizon.aim(on_cpu(batch), learner.config)
        return main(learner).horizon.time_limit

    found = [limit_after(5, True), limit_after(3, True), limit_after(6, False)]
    assert found == [5, 5, math.inf]
    assert [limit_after(4, False, 4), limit_after(7, True, 4)] == [4, 7]


@pytest.mark.parametrize("jitter", [0, 1], ids=["exact rewards", "noisy rewards"])
def test_where_the_critic_sees_clearly_a_task_with_no_end_comes_to_aim_at_the_mean_reward(jitter):
    result = learn(Wheel, steps=64 * 150, env_kwargs={"jitter": jitter})
    assert gammas(result)[0] == pytest.approx(0.995)
    assert gammas(result)[-1] == pytest.approx(1 - 1 / horizon.LONGEST)
    assert dist_pg.load(result).value([0.0]) / horizon.LONGEST == pytest.approx(0.5, abs=0.2)
    dist_pg.resume(result, steps=64 * 151)
    assert gammas(result)[-1] > 0.9998
    assert gammas(learn(Wheel, steps=64, init_from=result.run_dir))[0] > 0.9998


def test_where_it_does_not_the_horizon_stays_short():
    assert max(gammas(learn(Lottery, steps=64 * 100))[50:]) < 0.996


@pytest.mark.parametrize(("noise", "steps"), [(0.7, 200), (1, 102.4), (2, horizon.SHORTEST)])
def test_the_horizon_settles_below_its_start_only_where_the_noise_does_harm(
    noise, steps, monkeypatch
):
    monkeypatch.setattr(horizon.Horizon, "noise", noise)
    assert 1 / (1 - gammas(learn(Lottery, steps=64 * 90))[-1]) == pytest.approx(steps, rel=0.02)


def test_a_given_gamma_holds_and_reaches_a_users_estimator_as_the_chosen_one_does():
    def noting(inputs):
        seen.append(inputs.gamma)
        return dist_pg.estimators.terms("causal", inputs)

    for gamma in 0.995, "auto":
        seen = []
        assert gammas(learn(Wheel, steps=64 * 40, gamma=gamma, estimator=noting)) == seen
        assert (set(seen) == {0.995}) == (gamma == 0.995)


@pytest.mark.slow
def test_the_defaults_wait_for_a_payoff_at_the_end_of_the_episode():
    quick = {"workers": 0, "tracking_uri": "none", "run.log_model": False}
    result = dist_pg.train(Savings, steps=100_000, env_kwargs={"max_episode_steps": 90}, **quick)
    assert result.evaluation_return > 0.9 * 2 * 90


@pytest.mark.slow
@pytest.mark.parametrize(("task", "goal"), [("Battery", 40), ("Orchard", 140)])
def test_the_defaults_find_payoffs_that_are_50_and_500_steps_away(task, goal):
    quick = {"workers": 0, "tracking_uri": "none", "run.log_model": False}
    result = dist_pg.train(f"benchmarks.late_payoffs:{task}-v0", steps="300k", **quick)
    assert result.evaluation_return > goal
