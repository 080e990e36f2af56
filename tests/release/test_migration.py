"""From an earlier release's settings to today's: what is dropped, and what is left to the run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from safetensors import safe_open
from safetensors.torch import load_file

import dist_pg
from dist_pg.commands.config import config as shown
from dist_pg.config import Config, restored, yaml_text
from dist_pg.config.fields import DERIVED
from dist_pg.config.layers import merge, nested
from dist_pg.learning.interface import LearnerState
from dist_pg.migration import stored_checkpoint
from dist_pg.migration.stored_settings import upgraded
from dist_pg.planning.targets import find_task, resolve_again
from dist_pg.process.user_code import name_of
from dist_pg.spaces import Outline, Spaces
from tests import courses
from tests.support import SAMPLES, learn, newest, parts

ROBOT = Outline(Spaces(Box(-1, 1, (105,)), Box(-1, 1, (8,))))
# What each release stored for Ant-v5 with no setting given, where that differs from its sample.
ANT = {
    1: {"gamma": 0.98, "gae_lambda": 0.8, "lr": 5e-4, "learner.critic_lr": 1.5e-3}
    | {"policy.hidden": [64, 64], "policy.initial_std": 0.2, "policy.input_gain": 0.3}
    | {"learner.minibatch": 512},
    2: {"gamma": 0.99, "lr": 5.9e-4, "learner.critic_lr": 2e-3, "learner.minibatch": 1024}
    | {"policy.hidden": [128, 128], "policy.initial_std": 0.45, "policy.input_gain": 0.4}
    | {"sampling.envs": 64, "sampling.envs_per_worker": None, "sampling.grow_batch": True}
    | {"learner.std_lr_factor": 4, "learner.max_reuse": 4, "learner.bonus_std_limit": 0.5}
    | {"learner.early_entropy_bonus": 0.006},
}


def stored_ant(version, **changes):
    values = {"env": "Ant-v5", "steps": 10**6, "sampling.fresh_steps": 2048}
    values |= {"evaluation.episodes": 5}
    values |= {"learner.passes": 6, "learner.critic_passes": 4} | ANT[version] | changes
    sample = yaml_text.read(SAMPLES / f"release-{version}/gaussian/config.yaml")
    return merge(sample, nested(values)) | {"env_kwargs": {}}


def given_in(config):
    return set(Config.named_with(DERIVED)) - config.on_auto


def migrated(settings, task=ROBOT):
    return restored(upgraded(settings, task)[0])


@pytest.mark.parametrize("version", ANT)
def test_what_its_release_derived_is_left_to_the_run_and_keeps_its_value_till_then(version):
    config = migrated(stored_ant(version))
    assert (given_in(config), config.max_lag) == (set(), "auto")
    assert {name: config.by_name()[name] for name in ("lr", "gamma")}.items() <= ANT[
        version
    ].items()


@pytest.mark.parametrize("version", ANT)
@pytest.mark.parametrize(
    "typed", [{"lr": 1e-4}, {"gamma": 0.995}, {"learner.passes": 7}, {"policy.initial_std": 0.6}]
)
def test_any_other_value_stays_as_given(version, typed):
    config = migrated(stored_ant(version, max_lag=9, **typed))
    assert (given_in(config), config.max_lag) == (typed.keys(), 9)
    assert typed.items() <= config.by_name().items()


def test_what_was_derived_depends_on_the_number_of_agents():
    crowd = ROBOT._replace(agents=3)
    assert "sampling.envs" in given_in(migrated(stored_ant(2), crowd))
    assert "sampling.envs" in migrated(stored_ant(2, **{"sampling.envs": 22}), crowd).on_auto


@pytest.mark.parametrize("version", ANT)
def test_an_earlier_runs_config_file_chooses_afresh_for_another_budget(version):
    Path("config.yaml").write_text(yaml_text.dump(stored_ant(version)))
    again, new = shown("config.yaml", {"steps": "10M"}), shown("Ant-v5", {"steps": "10M"})
    for name in ("lr", "gamma", "gae_lambda", "max_lag"):
        assert again[name] == new[name]
    assert again["policy"]["hidden"] == new["policy"]["hidden"] == [256, 128]


def test_a_file_that_a_user_wrote_keeps_even_a_value_that_its_release_would_have_derived():
    config = migrated({"version": 2, "env": "Ant-v5", "gamma": 0.99})
    assert given_in(config) == {"gamma"}


def test_a_file_that_turned_the_early_bonus_off_turns_exploration_off():
    config = migrated({"version": 2, "env": "Ant-v5", "learner": {"early_entropy_bonus": 0}})
    assert (given_in(config), config.learner.exploration) == ({"learner.exploration"}, 0)


def test_a_std_that_was_given_over_init_from_stays_given():
    for keep_std in (True, False):
        config = migrated(stored_ant(2, init_from="old", **{"policy.keep_std": keep_std}))
        assert ("policy.initial_std" in config.on_auto) == keep_std


@pytest.mark.parametrize(
    ("setting", "value", "effect"),
    [
        ("learner.soap_layers", "all", "That changes nothing."),
        ("learner.soap_layers", "mlp", "SOAP serves every layer"),
        ("policy.robust_moments", False, "outliers stay out"),
        ("sampling.pass_index", False, "That changes nothing."),
        ("learner.bonus_barrier", 2, "steers its own noise"),
        ("policy.images", "bounded", "needs no bounds"),
    ],
)
def test_a_dropped_setting_is_named_once_with_its_effect(command, setting, value, effect):
    settings = nested({"version": 2, "env": "CartPole-v1", setting: value})
    Path("mine.yaml").write_text(yaml_text.dump(settings))
    done = command("config", "mine.yaml")
    assert (done.status, done.err.count(f"dropped: {setting}.")) == (0, 1)
    assert effect in done.err


def as_it_was_built(index=7, seed=5):
    """With what a new run would refuse, fill in, bypass and obey."""
    built_with.append((index, seed))
    return courses.single(normalized=True, mask="info")


built_with = []


@pytest.mark.parametrize(("version", "index"), [(1, 7), (2, 3)])
def test_a_stored_runs_environment_is_built_as_it_was(version, index):
    spaces = Spaces(Box(-np.inf, np.inf, (2,)), courses.Course.action_space)
    before = stored_ant(version, env=name_of(as_it_was_built))
    stored = restored(stored_checkpoint.upgraded_settings(before, Outline(spaces))[0])
    config, _ = resolve_again(lambda _: stored, {}, [])
    task = find_task(restored(config.stored()), [])
    spaces.require_same(task.spaces, ours="the run", theirs="today's")
    assert abs(task.seeded(1).make(3).reset(seed=0)[0][0]) < 10  # and not 100
    assert built_with[-1] == (index, 5)
    assert "trained behind NormalizeObservation" in " ".join(task.cautions)


def test_nothing_is_said_where_nothing_is_dropped():
    task = Outline(Spaces(Discrete(2), Discrete(2)))
    assert upgraded({"version": 2, "env": "X", "lr": 0.1}, task)[1] is None
    assert newest(SAMPLES / "release-3/gaussian").migration_notice is None


def test_a_resume_chooses_by_todays_rules_but_for_what_the_weights_depend_on():
    before = newest(SAMPLES / "release-1/gaussian").config
    run = dist_pg.resume(shutil.copytree(SAMPLES / "release-1/gaussian", "run"))
    after = newest(run.run_dir).config
    new = newest(learn("Ragged", steps=1, env_kwargs={"continuous": True}).run_dir).config
    assert before.learner.behavior_bound != after.learner.behavior_bound == 2
    assert before.gamma == after.gamma != new.gamma
    assert after.learner.exploration == 1 and not after.policy.critic_sees_time
    assert (after.lr, after.learner.passes, after.policy.hidden) == (0.01, 2, [4, 3])


def test_a_resume_knows_a_discount_that_was_derived_from_the_time_limit():
    dist_pg.resume(shutil.copytree(SAMPLES / "release-2/league", "run"))
    written = yaml_text.read(Path("run/config.yaml"))
    assert (written["gamma"], written["chosen"]["gamma"]) == ("auto", 0.9)


def test_what_release_1_guessed_of_the_spaces_outlasts_a_resume():
    """Its table had no bounds, so was no image, and one action's range counted as no bounds."""
    sample = SAMPLES / "release-1/image"
    resumed = newest(dist_pg.resume(shutil.copytree(sample, "run"), steps=1472).run_dir)
    for stored in (newest(sample), resumed):
        guesses = stored.spaces.guesses
        assert (guesses.images, guesses.widest_action_range) == (["observation.camera"], 1e6)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_image_that_its_bounds_scaled_is_scaled_much_the_same_after_an_update(dtype):
    [file] = SAMPLES.glob("release-1/image/checkpoints/*")
    with safe_open(file, "pt") as opened:
        camera = f'"{dtype}", "shape": [1, 16, 16]'
        header = json.loads(
            opened.metadata()["state"].replace('"uint8", "shape": [16, 16]', camera)
        )
    header, tensors, _ = stored_checkpoint.upgraded(header, load_file(file))
    config, state = restored(header["config"]), LearnerState(1408, 22, tensors)
    policy = {"hidden": config.policy.hidden, "images": config.policy.images}
    learner, sampler = parts(
        "AnySpaces",
        env_kwargs=config.env_kwargs,
        policy=policy
        | {"shared_encoder": False, "widest_action_range": 1e6, "critic_sees_time": False},
    )
    learner.start_from(state)
    learner.update(sampler.sample(learner.snapshot(), 16).batches)
    moments = learner.state().part("networks.actor.normalizer")
    # The pixels' own mean is 127, and their spread 74.
    assert moments["shift"][:256].max() < 10 and moments["scale"][:256].min() > 240


@pytest.mark.slow
def test_a_restarted_job_with_an_earlier_releases_file_picks_its_run_up(mlflow_url):
    file = SAMPLES / "release-2/gaussian/config.yaml"
    settings = {"tracking_uri": mlflow_url, "run.key": "from an earlier release"}
    first = dist_pg.train(file, steps=64, **settings)
    again = dist_pg.train(file, steps=128, **settings)
    assert (again.run_id, again.updates) == (first.run_id, 2)
