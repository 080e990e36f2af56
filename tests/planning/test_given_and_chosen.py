"""Settings mean what they say: properties over every field, and whole runs that show them."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, reject
from hypothesis import strategies as st

import dist_pg
from dist_pg.commands.config import config as shown
from dist_pg.config import Config, restored, validate, yaml_text
from dist_pg.config.fields import AUTO, DERIVED, FIXED, INHERITED, LIVE
from dist_pg.config.layers import nested
from dist_pg.config.reference import config_file_text
from dist_pg.config.settings import dotted
from dist_pg.errors import InputError
from dist_pg.planning import asking
from dist_pg.planning.choosing import choose, for_live_change, for_resume, inherited_from
from dist_pg.spaces import Outline, Spaces
from dist_pg.trainer.reuse import with_reuse
from tests.support import NO_EPILOGUE, learn, metrics, newest

# Between them they meet every rule, and presets.
TASKS = {
    "Swimmer-v5": Outline(Spaces(Box(-1, 1, (8,)), Box(-1, 1, (2,)))),
    "Humanoid-v5": Outline(Spaces(Box(-1, 1, (348,)), Box(-1, 1, (17,)))),
    "Table-v0": Outline(Spaces(Discrete(16), Discrete(4)), longest_episode=50),
    "Crowd-v0": Outline(Spaces(Box(-1, 1, (9,)), Discrete(5)), agents=3),
    "Pixels-v0": Outline(Spaces(Dict(camera=Box(0, 255, (84, 84), np.uint8)), Discrete(3))),
}
NAMES = [name for name in Config.settings() if name not in ("version", "env")]
ANY_VALUES = [0, 1, 3, 0.5, 0.97, 300, 5_000_000, True, False, None]
ANY_VALUES += ["own:code", "reinforce", "gae", "constant", [], [32, 200], ["own:code"], {"a": "b"}]


def new_run(env, settings, inherited=None):
    return choose(validate(nested({"env": env} | settings)), TASKS[env], inherited)


@functools.cache
def values_of(name):
    """Those that the setting takes, so that a new setting is covered without a line here."""
    declared, found = Config.settings()[name], []
    choices = [each for each in get_args(declared.field.annotation) if isinstance(each, str)]
    for value in [*ANY_VALUES, *choices]:
        with suppress(InputError):
            config = validate(nested({"env": "X", name: value}))
            if name not in config.on_auto and config.by_name()[name] not in found:
                found.append(config.by_name()[name])
    return found


def some_of(names):
    """A few settings with values. Those that others may follow come up more often."""
    followed = {"workers", "update", "sampling.envs_per_worker", "learner.entropy_bonus"}
    weighty = [name for name in names if name in {*followed, *Config.named_with(DERIVED)}]
    chosen = st.lists(st.sampled_from(weighty) | st.sampled_from(names), max_size=6)
    return chosen.flatmap(
        lambda some: st.fixed_dictionaries({n: st.sampled_from(values_of(n)) for n in some})
    )


def unless_in_conflict(function, *arguments):
    try:
        return function(*arguments)
    except InputError as error:
        assert "do not go together" in str(error)
        reject()


def has(config, settings):
    return settings.items() <= config.by_name().items() and not config.on_auto & settings.keys()


envs, some_settings = st.sampled_from(list(TASKS)), some_of(NAMES)
resumable = some_of([name for name in NAMES if name not in Config.named_with(FIXED)])


@pytest.mark.parametrize("name", NAMES)
def test_each_setting_keeps_any_value_that_it_is_given(name):
    taken = 0
    for env in TASKS:
        for value in values_of(name):
            try:
                config = new_run(env, {name: value})
            except InputError as error:
                assert "do not go together" in str(error)
                continue
            assert has(config, {name: value}) and has(with_reuse(config, 4), {name: value})
            taken += 1
    assert taken


@given(env=envs, first=some_settings, source=some_settings)
def test_what_is_given_wins_over_what_is_inherited_and_is_stored_as_given(env, first, source):
    inherited = inherited_from(unless_in_conflict(new_run, env, source))
    config = unless_in_conflict(new_run, env, first, inherited)
    stored = restored(yaml_text.parse(config_file_text(config), source=""))
    assert has(config, first) and has(stored, first)
    assert stored.by_name() == config.by_name()
    assert (inherited | first).items() <= config.by_name().items()


@given(env=envs, first=some_settings, later=resumable, live=some_of(Config.named_with(LIVE)))
def test_what_is_given_lasts_through_a_resume_and_a_live_change(env, first, later, live):
    config = restored(unless_in_conflict(new_run, env, first).stored())
    resumed = unless_in_conflict(for_resume, config, later, TASKS[env])
    assert has(resumed, first | later)
    changed = unless_in_conflict(for_live_change, resumed, live, TASKS[env])
    assert has(changed, first | later | live)
    for name in {"steps", *Config.named_with(FIXED | INHERITED)} - {*later, *live}:
        assert changed.by_name()[name] == config.by_name()[name], name


@pytest.mark.parametrize("env", TASKS)
def test_typing_any_one_value_that_the_run_would_choose_changes_nothing(env):
    plain = new_run(env, {}).by_name()
    for name in NAMES:
        assert new_run(env, {name: plain[name]}).by_name() == plain, name


@given(env=envs, first=some_settings, typed=st.sets(st.sampled_from(NAMES), min_size=30))
def test_nor_does_typing_many_of_them_beside_other_settings(env, first, typed):
    plain = unless_in_conflict(new_run, env, first).by_name()
    assert new_run(env, first | {name: plain[name] for name in typed}).by_name() == plain


@given(
    env=envs,
    first=some_settings,
    steps=st.sampled_from([1000, 10**6, 10**9]),
    workers=st.sampled_from([0, 1, 300, AUTO]),
)
def test_a_runs_config_file_with_another_budget_and_workers_chooses_afresh(
    env, first, steps, workers
):
    Path("config.yaml").write_text(config_file_text(unless_in_conflict(new_run, env, first)))
    other = {"steps": steps, "workers": workers}
    direct = unless_in_conflict(new_run, env, first | other)
    again = choose(validate(asking.asked_for("config.yaml", other)), TASKS[env])
    assert again.stored() == direct.stored()
    assert (again.fresh_steps, again.lag_bound) == (direct.fresh_steps, direct.lag_bound)


@given(env=envs, first=resumable)
def test_a_resume_that_gives_settings_back_to_the_run_chooses_as_a_new_run_would(env, first):
    lasting = {"steps", *Config.named_with(INHERITED)}
    freed = dict.fromkeys(first.keys() & set(Config.named_with(DERIVED)) - lasting, AUTO)
    config = unless_in_conflict(new_run, env, first)
    kept = {name: config.by_name()[name] for name in {*lasting, *Config.named_with(FIXED)}}
    wanted = unless_in_conflict(new_run, env, first | freed | kept)
    assert for_resume(config, freed, TASKS[env]).by_name() == wanted.by_name()


def test_an_estimator_that_is_given_back_takes_its_needs_with_it():
    config = new_run("Table-v0", {"estimator": "reinforce"})
    resumed = for_resume(config, {"estimator": AUTO}, TASKS["Table-v0"])
    assert resumed == new_run("Table-v0", {})


def test_a_count_for_each_worker_may_add_up_to_any_number_of_environments():
    settings = {"workers": 32, "sampling.envs_per_worker": 4096}
    assert new_run("Table-v0", settings).sampling.envs == 131_072
    assert new_run("Table-v0", settings | {"sampling.envs": 131_072}).parallel_envs == 131_072


def test_a_resume_can_trade_the_count_for_each_worker_for_a_total():
    config, task = new_run("Table-v0", {"sampling.envs_per_worker": 4}), TASKS["Table-v0"]
    with pytest.raises(InputError, match="the second to null"):
        for_resume(config, {"sampling.envs": 10}, task)
    total = {"sampling.envs": 10, "sampling.envs_per_worker": None}
    assert for_resume(config, total, task).parallel_envs == 10


def test_what_config_prints_can_be_typed_back(command):
    plain = dotted(command("config", "FrozenLake-v1", "--json").json)
    assert plain["learner.exploration"] > 0
    for name in ("learner.entropy_bonus", "learner.passes", "sampling.fresh_steps"):
        typed = command("config", "FrozenLake-v1", "--set", f"{name}={plain[name]}", "--json")
        assert dotted(typed.json) == plain


def test_a_longer_window_over_a_runs_config_file_gives_a_longer_replay():
    first = learn("Ragged", steps=64)
    file = Path(first.run_dir, "config.yaml")
    again = dist_pg.train(file, steps=640, tracking_uri="none", learner={"window": 10})
    assert metrics(again.run_dir)[-1]["learner/replay_steps"] == 10 * 64


def test_a_runs_config_file_trains_with_the_batch_of_its_new_budget():
    def stop(run):
        run.stop()

    first = dist_pg.train("Pendulum-v1", steps=1, workers=0, tracking_uri="none", **NO_EPILOGUE)
    file = Path(first.run_dir, "config.yaml")
    again = dist_pg.train(file, steps="5M", tracking_uri="none", callbacks=[stop])
    assert (first.env_steps, again.env_steps) == (1024, 4096)


@pytest.mark.parametrize(("given_lr", "lr"), [({}, 1e-3), ({"lr": 5e-3}, 5e-3)])
def test_a_resume_under_another_rule_takes_that_rules_learning_rate_unless_given(given_lr, lr):
    first = learn("Ragged", steps=64, update="adam", learner={"schedule": "constant"}, **given_lr)
    dist_pg.resume(first, steps=128, update="clip")
    assert [row["learner/lr"] for row in metrics(first.run_dir)] == pytest.approx([5e-3, lr])


def test_a_run_takes_the_discount_of_the_critic_that_it_starts_from_unless_given():
    source = {"init_from": learn("Ragged", steps=64, gamma=0.9).run_dir}
    assert newest(learn("Ragged", steps=64, **source).run_dir).config.gamma == 0.9
    assert shown("tests.toys:Ragged-v0", source)["gamma"] == 0.9
    assert shown("tests.toys:Ragged-v0", source | {"gamma": 0.995})["gamma"] == 0.995
