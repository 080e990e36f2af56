"""Learning does not depend on units, offsets, or how "no bound" is spelt; nor on one outlier."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dist_pg
from dist_pg.planning.targets import resolve
from dist_pg.policies.networks import ActorCritic
from dist_pg.policies.normalizer import Normalizer
from dist_pg.process import user_code
from tests.support import learn, metrics, newest

QUICK = {
    "steps": 10_240,
    "lr": 3e-3,
    "gamma": 0.9,
    "policy.initial_std": 0.3,
    "sampling.envs_per_worker": 16,
    "sampling.fresh_steps": 256,
    "learner.minibatch": 256,
    "learner.passes": 4,
    "learner.critic_passes": 4,
}
PLAIN = (1, 0)


class Follow(gymnasium.Env):
    """Match a number in [-0.8, 0.8]. Each of `seen`, `sent` and `paid` is a unit and an offset."""

    def __init__(self, seen=PLAIN, sent=PLAIN, paid=PLAIN, bound=1, spike=None):
        self.seen, self.sent, self.paid, self.spike, self.steps = seen, sent, paid, spike, 0
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)
        low, high = (np.float64([sent[0] * (side * bound + sent[1])]) for side in (-1, 1))
        self.action_space = Box(low, high, dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.next_goal(), {}

    def next_goal(self):
        self.goal = self.np_random.uniform(-0.8, 0.8)
        return np.array([self.seen[0] * (self.goal + self.seen[1])])

    def step(self, action):
        self.steps += 1
        error = abs(action[0] / self.sent[0] - self.sent[1] - self.goal)
        outcome = {"reward": self.paid[0] * (self.paid[1] - error), "seen": self.next_goal()}
        if self.spike and self.steps == self.spike[0]:
            outcome[self.spike[1]] += self.spike[2]
        return outcome["seen"], outcome["reward"], False, self.steps % 20 == 0, {"error": error}


def error_after_training(extra=None, **env_kwargs):
    """Doing nothing gives 0.4."""
    run = learn(Follow, env_kwargs=env_kwargs, **QUICK | (extra or {}))
    env, policy = Follow(**env_kwargs | {"spike": None}), dist_pg.load(run)
    observation, errors = env.reset(seed=0)[0], []
    for _ in range(200):
        observation, *_, info = env.step(policy.act(observation))
        errors.append(info["error"])
    return np.mean(errors)


def units(most_digits, most_offset_digits):
    offsets = st.sampled_from([0, -1, 1]), st.integers(0, most_offset_digits)
    return st.tuples(
        st.integers(-most_digits, most_digits).map(lambda digits: 10.0**digits),
        st.builds(lambda sign, digits: sign * 10**digits, *offsets),
    )


@pytest.mark.slow
@settings(max_examples=10)
@given(seen=units(25, 5), sent=units(25, 9), paid=units(30, 3))
@example(seen=(1e-25, 1e5), sent=(1e6, 1), paid=(1e-30, 0))
@example(seen=(1e25, 0), sent=(1e10, 0), paid=(1, -1000))
def test_any_units_and_offsets_learn(seen, sent, paid):
    assert error_after_training(seen=seen, sent=sent, paid=paid) < 0.05


@pytest.mark.parametrize("bound", [9999, 1e6, 1e10, 2.0**63, 3.4e38, 1.7e308, np.inf])
def test_any_spelling_of_no_bound_gives_the_same_policy_units(bound):
    actions = resolve(user_code.name_of(Follow), {"env_kwargs.bound": bound})[1].spaces.actions
    assert (actions.center.tolist(), actions.half_width.tolist()) == ([0], [1])


def test_check_shows_a_guess_and_the_setting_that_it_names_overrides_it(command):
    target, wide = user_code.name_of(Follow), "--set=env_kwargs.bound=1e10"
    assert "for no bound" in command("check", target, wide, "--json").json["guesses"][0]
    real = "--set=policy.widest_action_range=inf"
    assert "to be real" in command("check", target, wide, real, "--json").json["guesses"][0]
    assert command("check", target, "--json").json["guesses"] == []


def test_action_scale_gives_the_units_of_an_action_with_no_bound():
    assert error_after_training({"policy.action_scale": 1e4}, sent=(1e4, 0), bound=np.inf) < 0.05


@pytest.mark.parametrize("at", [3, 100, 101])  # The second ends an episode.
@pytest.mark.parametrize(("field", "size"), [("reward", -1e6), ("reward", 1e30), ("seen", 1e25)])
def test_an_outlier_costs_little_and_is_named_once(capfd, at, field, size):
    assert error_after_training(spike=(at, field, size)) < 0.05
    assert capfd.readouterr().err.count("see outliers/") == 1


def test_an_ordinary_run_has_no_outliers():
    rows = metrics(learn("Hopper-v5", steps=64 * 20).run_dir)
    assert not any(row["outliers/critic_restarts"] for row in rows)
    assert max(row["outliers/observation_stds"] for row in rows) < 1e4


def test_a_lasting_change_of_scale_is_believed():
    normalizer, generator = Normalizer((1,)), torch.Generator().manual_seed(0)
    for size in [1] * 10 + [1e6] * 10:
        rows = size * torch.randn(100, 1, generator=generator)
        normalizer.update(normalizer.without_outliers(rows)[0])
    assert 3e5 < normalizer.scale.item() < 1e6


class Picture(gymnasium.Env):
    action_space = Box(-1, 1, (1,))

    def __init__(self, bound):
        self.observation_space = Box(-bound, bound, (16, 16, 2))


@pytest.mark.parametrize("bound", [1e4, 3e38, np.inf])
def test_a_float_image_is_scaled_by_its_channels_and_not_by_its_bounds(bound):
    config, task = resolve(user_code.name_of(Picture), {"env_kwargs.bound": bound})
    actor = ActorCritic(task.spaces, config.policy, seed=0).actor
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(50, 16, 16, 2, generator=generator) * torch.tensor([1e-9, 1e3])
    actor.update_normalizer(images.flatten(1))
    expected = (images - images.mean((0, 1, 2))) / images.std((0, 1, 2))
    assert actor.encoder is not None
    torch.testing.assert_close(
        actor.normalize(images.flatten(1)), expected.flatten(1), atol=1e-3, rtol=0
    )


def test_a_table_can_be_kept_from_the_cnn():
    given = {"env_kwargs.bound": 1, "policy.images": "none"}
    assert not resolve(user_code.name_of(Picture), given)[1].spaces.has_images


@pytest.mark.parametrize(("given", "std"), [({}, None), ({"policy.initial_std": 0.6}, 0.6)])
def test_init_from_keeps_the_std_unless_one_is_given(given, std):
    first = learn(Follow, **QUICK | {"steps": 2048, "policy.initial_std": 0.6}).run_dir
    learned = newest(first).networks().actor.distribution.log_std.exp().item()
    second = learn(Follow, steps=64, init_from=first, **given).run_dir
    assert learned < 0.58
    assert metrics(second)[0]["policy/std"] == pytest.approx(std or learned)


class Drive(gymnasium.Env):
    """A point that starts at 0, for a range that is hard to judge."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, low, high, unit, pay):
        self.action_space, self.unit, self.pay = Box(low, high, (1,), np.float64), unit, pay

    def reset(self, *, seed=None, options=None):
        self.place = 0.0
        return np.float32([0, 3]), {}

    def step(self, action):
        self.place += action[0] / self.unit
        reward = {
            "sparse": float(abs(self.place - 3) < 0.1),
            "fixed cost": -abs(self.place - 3) - 0.05 * (action[0] > 0),
            "noisy": -abs(self.place - 3) + np.random.normal(),
        }[self.pay]
        return np.float32([self.place, 3]), reward, False, False, {}


@pytest.mark.parametrize("pay", ["sparse", "fixed cost", "noisy"])
@pytest.mark.parametrize(
    ("low", "high", "unit"), [(-1e10, 1e10, 1), (0, 1e9, 1), (0, 1e5, 5e4), (0, 2e6, 1e6)]
)
def test_a_range_is_judged_rightly_though_the_rewards_say_little(low, high, unit, pay):
    given = {"env_kwargs": {"low": low, "high": high, "unit": unit, "pay": pay}}
    assert resolve(user_code.name_of(Drive), given)[1].spaces.actions.half_width.tolist() == [unit]


@pytest.mark.parametrize("glitches", [[0], [3], range(5, 40, 2), range(5, 40)])
def test_lone_glitches_never_reach_the_moments_even_of_a_column_that_was_still(glitches):
    normalizer, generator = Normalizer((2,)), torch.Generator().manual_seed(0)
    for update in range(40):
        rows = torch.randn(256, 2, generator=generator) * torch.tensor([1, update > 3])
        rows[7, 1] += 1e25 * (update in glitches)
        normalizer.update(normalizer.without_outliers(rows)[0])
    torch.testing.assert_close(normalizer.scale, torch.ones(2), atol=0.1, rtol=0)
