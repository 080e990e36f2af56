import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.commands.config import config as shown
from dist_pg.config import validate
from dist_pg.evaluation.labels import labels
from dist_pg.planning.choosing import choose
from dist_pg.spaces import Outline, Spaces
from tests.support import NO_EPILOGUE, SAMPLES, learn, newest


def robot(inputs, entries):
    return Spaces(Box(-1, 1, (inputs,)), Box(-1, 1, (entries,)))


def resolved(spaces, **settings):
    return choose(validate({"env": "Own-v0"} | settings), Outline(spaces))


@pytest.mark.parametrize(
    ("inputs", "entries", "steps", "fresh", "envs", "hidden", "lr"),
    [
        (17, 6, "250k", 1024, 32, [64, 64], 1e-3),
        (17, 6, "1M", 2048, 64, [64, 64], 1e-3),
        (105, 8, "1M", 2048, 64, [128, 128], 5.9e-4),
        (348, 17, "10M", 8192, 128, [256, 128], 3.7e-4),
        (17, 6, "100M", 16_384, 128, [256, 128], 5e-4),
    ],
)
def test_the_budget_and_the_spaces_set_the_batch_and_the_networks(
    inputs, entries, steps, fresh, envs, hidden, lr
):
    config = resolved(robot(inputs, entries), steps=steps)
    assert (config.sampling.fresh_steps, config.sampling.envs) == (fresh, envs)
    assert (config.policy.hidden, config.lr) == (hidden, lr)


@given(
    inputs=st.integers(1, 5000),
    entries=st.integers(1, 200),
    steps=st.integers(1, 10**14),
    workers=st.integers(0, 10_000),
)
def test_any_budget_gives_a_valid_run_that_workers_do_not_change(inputs, entries, steps, workers):
    spaces = robot(inputs, entries)
    config = resolved(spaces, steps=steps)
    assert resolved(spaces, steps=steps, workers=workers) == config.changed(workers=workers)
    assert config.sampling.fresh_steps >= config.sampling.envs * config.sampling.min_fragment
    assert resolved(spaces, steps=10 * steps).sampling.fresh_steps >= config.sampling.fresh_steps


def test_what_is_given_stays_and_the_rest_follows_it():
    spaces = robot(17, 6)
    config = resolved(spaces, policy={"hidden": [256]}, sampling={"fresh_steps": 8192})
    assert (config.policy.hidden, config.lr, config.learner.critic_lr) == ([256], 5e-4, 1e-3)
    assert config.learner.minibatch == 2048
    own_bonus = resolved(spaces, learner={"entropy_bonus": 0.02}).learner
    assert (own_bonus.early_entropy_bonus, own_bonus.bonus_std_limit) == (0, float("inf"))


def test_pixels_and_one_hot_choices_do_not_count_as_many_inputs():
    image = Box(0, 255, (84, 84), np.uint8)
    for observation in (Discrete(5000), Dict(camera=image, joints=Box(-1, 1, (4,)))):
        policy = resolved(Spaces(observation, Discrete(3)), steps="5M").policy
        assert (policy.hidden, policy.input_gain) == ([64, 64], 1)


@pytest.mark.parametrize(
    ("target", "settings", "barrier"),
    [
        ("Taxi-v4", {}, 2),
        ("Blackjack-v1", {}, 2),
        ("CartPole-v1", {}, 0),
        ("Taxi-v4", {"learner.entropy_bonus": 0.1}, 0),
    ],
)
def test_only_discrete_observations_get_a_barrier(target, settings, barrier):
    assert shown(target, settings)["learner"]["bonus_barrier"] == barrier


@pytest.mark.parametrize(
    ("target", "settings", "sees_time"),
    [
        ("Pendulum-v1", {}, False),
        ("Pendulum-v1", {"env_kwargs.max_episode_steps": 96}, True),
        ("Pendulum-v1", {"wrappers": [{"TimeLimit": {"max_episode_steps": 10}}]}, True),
        ("mpe2.simple_spread_v4:parallel_env", {}, True),
    ],
)
def test_a_short_time_limit_is_shown_to_the_critic_and_keeps_the_horizon(
    target, settings, sees_time
):
    values = shown(target, settings)
    assert (values["gamma"], values["policy"]["critic_sees_time"]) == (0.995, sees_time)


def test_images_are_evaluated_more_rarely_unless_told_otherwise():
    spaces = Spaces(Box(0, 255, (84, 84), np.uint8), Discrete(3))
    assert resolved(spaces).evaluation.every == 300
    assert resolved(spaces, evaluation={"every": 10}).evaluation.every == 10


def test_config_shows_what_a_checkpoint_stores():
    result = dist_pg.train("Hopper-v5", steps=1, workers=0, tracking_uri="none", **NO_EPILOGUE)
    stored, printed = newest(result.run_dir).config, shown("Hopper-v5", {"steps": 1})
    assert stored.gae_lambda == printed["gae_lambda"] == 0.9
    assert stored.sampling.fresh_steps == printed["sampling"]["fresh_steps"] == 1024


def test_a_run_takes_the_shape_of_the_networks_that_it_starts_from():
    source = SAMPLES / "release-1/hopper"
    result = learn("Hopper-v5", steps=64, init_from=str(source))
    ours, theirs = newest(result.run_dir).config.policy, newest(source).config.policy
    assert (ours.hidden, ours.observation_clip) == (theirs.hidden, 10)


def test_labels_name_the_budget_and_not_what_it_brought():
    spaces = robot(105, 8)
    by_budget = [resolved(spaces, steps=steps) for steps in (1000, 10**7)]
    assert labels(by_budget) == ["steps=1000", "steps=10000000"]
    assert labels([resolved(spaces, lr=lr) for lr in (0.1, 0.2)]) == ["lr=0.1", "lr=0.2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "goal"), [("MountainCarContinuous-v0", "300k", 90), ("Taxi-v4", "1M", 6)]
)
def test_the_defaults_explore_enough(env, steps, goal):
    # Without the barrier, Taxi has stayed at -200 on this seed.
    settings = {"seed": 101, "workers": 0, "tracking_uri": "none"} | NO_EPILOGUE
    assert dist_pg.train(env, steps=steps, stop_at_return=goal, **settings).return_mean >= goal


@pytest.mark.parametrize(("entries", "std", "pace"), [(4, 0.6, 1), (6, 0.45, 4)])
def test_a_small_action_keeps_its_noise_longer(entries, std, pace):
    config = resolved(robot(24, entries))
    assert (config.policy.initial_std, config.learner.std_lr_factor) == (std, pace)
    assert config.learner.max_reuse == 4


def test_pixels_share_their_encoder_under_the_rules_that_can_train_it():
    spaces = Spaces(Box(0, 255, (84, 84), np.uint8), Discrete(3))
    assert resolved(spaces).policy.shared_encoder
    assert not resolved(spaces, update="trpo").policy.shared_encoder
