from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from scipy import stats

import dist_pg
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.learning import exploration, learning_rate
from dist_pg.learning.scoring import score
from dist_pg.learning.share import Share
from dist_pg.sampling.drift import LONGEST_STEPS, SHORTEST_STEPS, Drift
from tests.support import (
    assignment,
    batch_of,
    by_time,
    learn,
    main,
    metrics,
    on_cpu,
    parts,
    stale_update,
)
from tests.toys import Toy


class Effort(Toy):
    """Charges for each action's square, and pays `pull` times the action or `prize` at the end."""

    action_space = Box(-1, 1, (2,))

    def __init__(self, pull=0.0, ends=False, prize=0.0):
        self.pull, self.ends, self.prize = pull, ends, prize

    def act(self, action):
        cost = np.square(action) @ [0.1, 0.3]
        reward = self.pull * action[0] - cost + self.prize * (self.age == 40)
        return float(reward), self.ends and self.age == 10


class Slide(Toy):
    """`x' = x + a` for three steps, with the reward `-x'^2`."""

    action_space = Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = 0.0
        return super().reset(seed=seed)

    def observe(self):
        return np.float32([self.place])

    def act(self, action):
        self.place += action.item()
        return -(self.place**2), self.age == 3


def trained(updates, settings=None, **env_kwargs):
    settings = {"learner.schedule": "constant", "sampling.stagger": False} | (settings or {})
    env_kwargs |= {"max_episode_steps": 40}
    return learn(Effort, env_kwargs=env_kwargs, steps=64 * updates, **settings)


def logged(result, name):
    return [row[name] for row in metrics(result.run_dir)]


@pytest.mark.parametrize(
    ("schedule", "env_steps", "charge"),
    [
        ("linear", 600, 0),
        ("linear", 800, 0.015),
        ("constant", 999, 0),
        (lambda progress: progress, 10, 0),
    ],
)
def test_noise_is_charged_for_only_as_a_schedule_runs_out(schedule, env_steps, charge):
    update = stale_update("Pendulum-v1", env_steps, steps=1000, **{"learner.schedule": schedule})
    assert update.replay.noise_charge == pytest.approx(charge)


def test_the_search_grows_while_rewards_are_only_costs():
    result = trained(25)
    expected = [min(exploration.SEARCH_GROWTH * update, 1) for update in range(1, 26)]
    assert logged(result, "exploration/need") == pytest.approx(expected)
    assert logged(result, "exploration/drift")[-1] == 1
    assert logged(result, "policy/clipped_actions")[-1] > 0.2


@pytest.mark.parametrize(
    "case",
    [{"pull": 1.0}, {"ends": True}, {"prize": 5.0}, {"settings": {"learner.exploration": 0}}],
    ids=["a reward to follow", "episodes that end", "a reward only at the end", "switched off"],
)
def test_otherwise_there_is_none(case):
    assert max(logged(trained(25, **case), "exploration/need")[3:]) == 0


def test_a_task_that_has_taught_something_is_not_searched_after_a_resume():
    resumed = dist_pg.resume(trained(10, pull=1.0), steps=64 * 90, env_kwargs={"pull": 0.0})
    assert max(logged(resumed, "exploration/need")) == 0


@pytest.mark.parametrize(
    "settings", [{"policy.std": "fixed"}, {"learner.entropy_bonus": 0.01}], ids=str
)
def test_noise_that_the_user_has_set_gets_no_drift(settings):
    assert max(logged(trained(10, settings), "exploration/drift")) == 0


def test_all_of_it_has_faded_by_the_end():
    result = trained(60, {"learner.schedule": "linear"})
    for name in ("exploration/price", "exploration/drift"):
        assert logged(result, name)[-1] <= 0.06 * max(logged(result, name)) > 0


def test_a_discrete_search_may_commit_to_its_choices():
    prices = logged(
        learn("Constant", steps=64 * 25, learner={"schedule": "constant"}), "exploration/price"
    )
    assert (
        prices[-1] == pytest.approx(0.1 * exploration.PRICE) and prices[0] > 0.9 * exploration.PRICE
    )


def test_a_discrete_search_pays_most_for_the_rarest_observation():
    learner, _ = parts("Constant")
    seen = np.float32([0, 0, 0, 1, 0, -3]).reshape(6, 1, 1)
    learner.update([batch_of(seen)])
    batch = on_cpu(batch_of(seen))
    share = Share.of_all(batch.lengths)
    rewards = main(learner).exploration.rewards(batch.reward, batch.observation, share)
    assert rewards[5] > rewards[3] > rewards[0] and rewards.mean() < 0


def test_noise_has_a_lower_price_where_episodes_end_early():
    early, full = (logged(trained(3, ends=ends), "exploration/price")[-1] for ends in (True, False))
    assert early / full == pytest.approx((0.06 / 2**1.2) / (0.12 / 2**0.7))


@pytest.mark.parametrize("ends", [False, True])
def test_episodes_that_end_early_afford_no_drift(ends):
    drift = logged(trained(30, pull=1.0, ends=ends), "exploration/drift")[4:]
    assert (max(drift) == 0) == ends


def test_an_accurate_critic_affords_drift_without_a_search():
    result = learn("Pendulum-v1", steps=30_720, **{"sampling.fresh_steps": 256})
    noise, drift = (np.array(logged(result, x)) for x in ("critic/noise", "exploration/drift"))
    is_noisy = noise[:-1] >= 0.3
    assert is_noisy.any() and not drift[1:][is_noisy].any()
    assert drift.max() > 0.05 and max(logged(result, "exploration/need")) == 0


def test_drift_has_its_std_lasts_as_long_as_it_should_and_starts_anew_with_an_episode():
    drift, lanes = Drift(2, np.random.default_rng(0)), 20_000
    drift.std[:] = 0.5, 2
    path = np.array([drift.step(np.full(lanes, step in (0, 11)))[:, 1] for step in range(12)])
    assert path.std(1) == pytest.approx(2, rel=0.03)
    lasting = stats.loguniform(SHORTEST_STEPS, LONGEST_STEPS)
    expected = lasting.expect(lambda steps: np.exp(-10 / steps))
    assert np.corrcoef(path)[10, [0, 11]] == pytest.approx([expected, 0], abs=0.03)


def drifting(lanes, steps):
    settings = {"policy.hidden": [], "policy.observation_clip": 1e9, "policy.initial_std": 0.5}
    learner, sampler = parts(f"{__name__}:Slide", **settings, **{"sampling.envs_per_worker": lanes})
    weight, bias = main(learner).networks.actor.mlp.layers[0]
    weight.data.fill_(-0.5), bias.data.fill_(0.2)
    snapshot = replace(learner.snapshot(), drift={MAIN_POLICY: np.float32([0.7])})
    return learner, sampler.sample(snapshot, steps).batches[0]


def test_under_drift_the_recorded_log_probabilities_are_those_of_the_draws():
    _, batch = drifting(lanes=500, steps=3)
    place, action, drift = (
        by_time(batch, name)[..., 0] for name in ("observation", "action", "drift")
    )
    np.testing.assert_allclose(place[1:], (place + action + drift)[:-1], atol=1e-5)
    policy = stats.norm(0.2 - 0.5 * place, 0.5)
    np.testing.assert_allclose(by_time(batch, "log_prob"), policy.logpdf(action), atol=1e-4)
    assert stats.kstest(policy.cdf(action).ravel(), "uniform").pvalue > 0.01
    assert drift.std() == pytest.approx(0.7, rel=0.1)


def test_under_drift_the_causal_weights_give_another_policys_exact_return():
    learner, batch = drifting(lanes=100, steps=600)
    main(learner).networks.actor.mlp.layers[0][0].data.fill_(-0.7)
    log_ratio = score(main(learner).networks, on_cpu(batch), learner.config, gamma=1).log_ratio
    weights = torch.cumsum(log_ratio.view(-1, 3), 1).exp().numpy()
    rewards = batch.reward.reshape(-1, 3)

    # Each place is linear in the draws and the drift, so its mean square has a closed form.
    gaps = np.subtract.outer(range(3), range(3))
    reach, lasting = np.tril(0.3 ** abs(gaps)), stats.loguniform(SHORTEST_STEPS, LONGEST_STEPS)
    kept = np.array([lasting.expect(lambda n, gap=gap: np.exp(-gap / n)) for gap in range(3)])
    pushes = 0.5**2 * np.eye(3) + 0.7**2 * kept[abs(gaps)] + 0.2**2
    exact = -np.trace(reach @ pushes @ reach.T)
    weighted = (weights * rewards).sum(1)
    assert abs(weighted.mean() - exact) < 3 * stats.sem(weighted) < 0.15
    assert abs(rewards.sum(1).mean() - exact) > 0.5


@pytest.mark.parametrize(
    ("rewards", "fragility", "kl"),
    [
        ([1, 1, 1, 1], 1, 0.008),  # paid for staying up
        ([1, 1, 1, 1], 0.5, 0.0185),
        ([1, 1, 1, 1], 0, 0.029),
        ([-1, -1, -1, 20], 0, 0.029),
        ([-1, -1, -1, -1], 1, 0.029),  # An early end is a success here.
        ([0, 1, 0, -1], 1, 0.029),
        ([0, 0, 0, 0], 1, 0.029),
    ],
)
def test_steps_are_shorter_only_where_a_fall_ends_a_steady_reward(rewards, fragility, kl):
    config = assignment("CartPole-v1").config
    caution = learning_rate.caution(torch.tensor(rewards, dtype=torch.float32), fragility, config)
    assert learning_rate.auto_kl(1, caution, has_encoder=False) == pytest.approx(kl)
