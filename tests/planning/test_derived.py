import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.commands.config import config as shown
from dist_pg.config import validate, yaml_text
from dist_pg.config.settings import dotted
from dist_pg.evaluation.labels import labels
from dist_pg.planning.choosing import choose
from dist_pg.spaces import Outline, Spaces
from tests.support import NO_EPILOGUE, ROOT, SAMPLES, TAXI, learn, newest


def robot(inputs, entries):
    return Spaces(Box(-1, 1, (inputs,)), Box(-1, 1, (entries,)))


def resolved(spaces, **settings):
    return choose(validate({"env": "Own-v0"} | settings), Outline(spaces))


@pytest.mark.parametrize(
    ("inputs", "entries", "steps", "fresh", "envs", "hidden", "critic_lr"),
    [
        (17, 6, "250k", 1024, 32, [64, 64], 2e-3),
        (17, 6, "1M", 2048, 64, [64, 64], 2e-3),
        (105, 8, "1M", 2048, 64, [128, 128], 2e-3),
        (348, 17, "10M", 8192, 128, [256, 128], 1e-3),
        (17, 6, "100M", 16_384, 128, [256, 128], 1e-3),
    ],
)
def test_the_budget_and_the_spaces_set_the_batch_and_the_networks(
    inputs, entries, steps, fresh, envs, hidden, critic_lr
):
    config = resolved(robot(inputs, entries), steps=steps)
    assert (config.sampling.fresh_steps, config.sampling.envs) == (fresh, envs)
    assert (config.policy.hidden, config.learner.critic_lr) == (hidden, critic_lr)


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
    assert (config.policy.hidden, config.learner.critic_lr) == ([256], 1e-3)
    assert config.learner.minibatch == 2048
    own_bonus = resolved(spaces, learner={"entropy_bonus": 0.02}).learner
    assert (own_bonus.exploration, config.learner.exploration) == (0, 1)


def test_pixels_and_one_hot_choices_do_not_count_as_many_inputs():
    image = Box(0, 255, (84, 84), np.uint8)
    for observation in (Discrete(5000), Dict(camera=image, joints=Box(-1, 1, (4,)))):
        policy = resolved(Spaces(observation, Discrete(3)), steps="5M").policy
        assert (policy.hidden, policy.input_gain) == ([64, 64], 1)


def test_large_observations_get_a_shorter_window():
    assert [resolved(robot(size, 6)).learner.window for size in (2000, 20_000)] == [8, 4]


def test_many_entries_start_with_less_noise():
    assert [resolved(robot(17, n)).policy.initial_std for n in (1, 6, 17)] == [0.6, 0.6, 0.44]


def test_no_preset_says_how_its_task_learns():
    presets = yaml_text.read(ROOT / "dist_pg/planning/presets.yaml")
    names = {name for preset in presets.values() for name in dotted(preset)}
    assert names == {"steps", "sampling.envs", "policy.critic_only"}


def test_images_are_evaluated_more_rarely_unless_told_otherwise():
    spaces = Spaces(Box(0, 255, (84, 84), np.uint8), Discrete(3))
    assert resolved(spaces).evaluation.every == 300
    assert resolved(spaces, evaluation={"every": 10}).evaluation.every == 10


def test_config_shows_what_a_checkpoint_stores():
    result = dist_pg.train("Hopper-v5", steps=1, workers=0, tracking_uri="none", **NO_EPILOGUE)
    stored, printed = newest(result.run_dir).config, shown("Hopper-v5", {"steps": 1})
    assert stored.gae_lambda == printed["gae_lambda"] == 0.98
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
    assert labels([resolved(spaces), resolved(spaces, lr=1e-3)]) == ["lr=auto", "lr=0.001"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "steps", "goal"),
    [
        ("MountainCarContinuous-v0", "300k", 90),
        ("MountainCar-v0", "1M", -130),
        (TAXI, "1M", 6),
    ],
)
def test_the_defaults_explore_enough(env, steps, goal):
    settings = {"seed": 101, "workers": 0, "tracking_uri": "none"} | NO_EPILOGUE
    assert dist_pg.evaluate(dist_pg.train(env, steps=steps, **settings), 50).return_mean >= goal


def test_pixels_share_their_encoder_under_the_rules_that_can_train_it():
    spaces = Spaces(Box(0, 255, (84, 84), np.uint8), Discrete(3))
    assert resolved(spaces).policy.shared_encoder
    assert not resolved(spaces, update="trpo").policy.shared_encoder
