import json
import math
import sys
import threading
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.storage import plain_data
from dist_pg.tracking import store
from tests import toys
from tests.support import (
    NO_EPILOGUE,
    SMALL,
    flags,
    learn,
    metrics,
    needs_batches,
    newest,
    toy,
    train,
)


def count_calls(run):
    run.state["calls"] = run.state.get("calls", 0) + 1
    run.log({"calls": run.state["calls"]})


def series(run_dir, name):
    return [row[name] for row in metrics(run_dir) if name in row]


def test_a_callback_sees_each_update_though_rows_are_rare():
    seen = []

    def look(run):
        seen.append((run.updates, run.env_steps, run.metrics))

    learn("Informative", steps=192, callbacks=[look], **{"run.log_every": 10**6})
    assert [each[:2] for each in seen] == [(1, 64), (2, 128), (3, 192)]
    for name, values in {
        "episode/return": [4, 4, 4],
        "episode/count": [13, 29, 45],  # Three first episodes are cut short, and do not count.
        "info/success": [1, 1, 1],
        "lag/max": [0, 1, 2],
    }.items():
        assert [latest[name] for _, _, latest in seen] == values


def test_a_callback_has_every_metric_that_mlflow_gets_and_mlflow_has_its_own(mlflow_url):
    seen = {}

    def log_then_look(run):
        run.log({"mine/level": torch.tensor(run.updates), "gap": math.nan, "flag": np.True_})
        seen.update(run.metrics)

    result = learn("Informative", steps=128, callbacks=[log_then_look], tracking_uri=mlflow_url)
    client = store.connect(mlflow_url)
    assert client.get_run(result.run_id).data.metrics.keys() == seen.keys()
    points = client.get_metric_history(result.run_id, "mine/level")
    assert [(point.step, point.value) for point in points] == [(64, 1), (128, 2)]


def test_stop_ends_the_run_as_finished_with_its_evaluation_and_its_model():
    stop = [lambda run: run.updates == 3 and run.stop(), count_calls]
    result = train("Counting", callbacks=stop)
    assert (result.status, result.updates, result.evaluation_return) == ("FINISHED", 3, 3)
    assert series(result.run_dir, "calls") == [1, 2, 3]
    assert Path(result.run_dir, "artifacts/model/MLmodel").exists()
    assert Path(result.run_dir, "artifacts/plots/weights.png").exists()


def test_stop_at_return_ends_the_run_at_the_first_update_that_reaches_it(command):
    done = command(
        "train", toy("Bandit"), "--tracking-uri=none", "--json",
        *flags(SMALL | NO_EPILOGUE | {"stop_at_return": 0.9, "lr": 0.01}),
    )  # fmt: skip
    *earlier, last = series(done.json["run_dir"], "episode/return")
    assert (done.status, done.json["status"]) == (0, "FINISHED")
    assert max(earlier) < 0.9 <= last


def test_attributes_state_and_settings_survive_a_resume():
    def raise_level(run):
        run.set_env(level=3, goal=(1, np.float32([2, 3])))
        run.set(lr=0.5, learner={"entropy_bonus": 0.1})
        run.state[7] = ("a", math.inf)

    first = learn(
        "Levelled", steps=128, callbacks=[raise_level], **{"learner.schedule": "constant"}
    )
    assert series(first.run_dir, "episode/return") == [0, 6]
    assert series(first.run_dir, "learner/lr") == [1e-3, 0.5]
    states = []
    dist_pg.resume(first, steps=192, callbacks=[lambda run: states.append(run.state)])
    assert states == [{7: ("a", math.inf)}]
    assert series(first.run_dir, "episode/return")[2:] == [6]
    assert series(first.run_dir, "learner/lr")[-1] == 0.5
    assert newest(first.run_dir).config.learner.entropy_bonus == 0.1
    assert dist_pg.evaluate(first).return_mean == 6


def test_set_env_reaches_through_wrappers_and_gives_each_environment_its_own_copy(monkeypatch):
    goals = []
    monkeypatch.setattr(
        toys.Levelled, "act", lambda env, action: (goals.append(env.goal) or 0, False)
    )
    wrappers = [{"ClipReward": {"max_reward": 9}}]
    learn("Levelled", steps=128, wrappers=wrappers, callbacks=[lambda run: run.set_env(goal=[1])])
    assert goals == [None] * 64 + [[1]] * 64
    assert len(set(map(id, goals[64:]))) == 4


def test_a_stored_callback_goes_on_and_one_with_no_import_path_is_asked_for():
    lock = threading.Lock()  # which cannot be pickled
    first = train("Counting", steps=128, callbacks=[count_calls, lambda run: lock])
    assert first.evaluation_return == 3
    assert dist_pg.resume(first).updates == 2  # With nothing to train, nothing is missed.
    with pytest.raises(dist_pg.InputError, match=r"<lambda> exists only .* callbacks=\[\]"):
        dist_pg.resume(first, steps=256)
    dist_pg.resume(first, steps=192, callbacks=[count_calls], evaluation={"episodes": 0})
    dist_pg.resume(first, steps=256)
    assert series(first.run_dir, "calls") == [1, 2, 3, 4]


def test_a_scripts_callback_is_found_again(monkeypatch):
    script = ModuleType("__main__")
    exec("def note(run): run.log({'noted': run.updates})", vars(script))
    monkeypatch.setitem(sys.modules, "__main__", script)
    first = learn("Counting", steps=64, callbacks=[script.note])
    dist_pg.resume(first, steps=128)
    assert series(first.run_dir, "noted") == [1, 2]
    del script.note
    with pytest.raises(dist_pg.InputError, match="note exists only"):
        dist_pg.resume(first, steps=192)


def test_the_policy_is_todays_and_a_copy():
    policies = []
    result = learn(
        "Bandit", steps=192, lr=0.01, callbacks=[lambda run: policies.append(run.policy())]
    )
    values = [policy.value([1]) for policy in policies]
    assert len(set(values)) == 3
    assert values[-1] == dist_pg.load(result).value([1])


def test_callbacks_that_only_look_change_nothing():
    def look(run):
        run.policy().act([0, 0], deterministic=False)
        run.log({"updates": run.metrics["learner/updates"]})

    plain, watched = (learn("Noise", steps=320, callbacks=each) for each in ([], [look]))
    tensors = (newest(run.run_dir).state.tensors for run in (plain, watched))
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


def test_a_callback_can_lengthen_the_run():
    assert learn("Counting", steps=64, callbacks=[lambda run: run.set(steps=192)]).updates == 3


@pytest.mark.parametrize(
    ("name", "misuse", "message"),
    [
        ("Levelled", lambda run: run.set(seed=1), "seed cannot change"),
        ("Levelled", lambda run: run.set(policy={"hidden": [3]}), "policy.hidden cannot change"),
        ("Levelled", lambda run: run.set(passes=1), "Did you mean 'learner.passes'"),
        ("Levelled", lambda run: run.set(lr=-1), "lr should be greater"),
        ("Levelled", lambda run: run.set(workers=2), "workers can change to or from 0 only"),
        ("Levelled", lambda run: run.set_env(levle=1), "Did you mean 'level'"),
        ("Levelled", lambda run: run.set_env(level=[object()]), r"level\[0\] is a object"),
        pytest.param(
            "Hopper-v5",
            lambda run: run.set_env(frame_skip=1),
            "sampling.backend: gymnasium",
            marks=needs_batches,
        ),
        ("Levelled", lambda run: run.log({"a@b": 1}), "no name for a metric"),
        ("Levelled", lambda run: run.log({"../a": 1}), "no name for a metric"),
        ("Levelled", lambda run: run.log({"step": 1}), "logs 'step' itself"),
        ("Levelled", lambda run: run.log({"evaluation/return": 1}), "itself"),
        ("Levelled", lambda run: run.log({"episode/success": 1}), "itself"),
        ("Levelled", lambda run: run.log({"a": 10**400}), "should be one number"),
        ("Levelled", lambda run: run.state.update(a=10**5000), "cannot hold run.state"),
        ("Levelled", lambda run: run.set_env(level=np.ones(1, np.longdouble)), "cannot hold"),
        ("Levelled", lambda run: run.log({"policy/kl": 1}), "itself"),
        ("Levelled", lambda run: run.log({"a": torch.ones(2)}), "should be one number"),
        ("Levelled", lambda run: run.state.update(a={1}), r"run.state\['a'\] is a set"),
    ],
)
def test_a_misuse_is_named_and_the_run_is_saved(name, misuse, message):
    with pytest.raises(dist_pg.InputError, match=message) as raised:
        learn(name, callbacks=[misuse])
    assert raised.value.result.status == "FAILED"
    assert newest(raised.value.result.run_dir).state.env_steps == 64


def test_a_callback_that_raises_saves_first_and_its_own_exception_comes_out():
    def fail(run):
        run.state["reached"] = run.updates
        return 1 / (run.updates - 3)

    with pytest.raises(ZeroDivisionError) as raised:
        learn("Counting", out="run", callbacks=[fail])
    assert (raised.traceback[-1].name, raised.value.result.status) == ("fail", "FAILED")
    saved = newest("run")
    assert (saved.state.version, plain_data.decode(saved.callback_data.state)) == (
        3,
        {"reached": 3},
    )
    assert "1 / (run.updates - 3)" in Path("run/log.txt").read_text()


def test_a_config_file_finds_its_callback_and_a_refusal_shows_the_users_line(command):
    Path("project").mkdir()
    Path("project/my_hooks.py").write_text("def tune(run):\n    run.set(seed=3)\n")
    Path("project/a.yaml").write_text(f"env: {toy('Counting')}\ncallbacks: [my_hooks:tune]")
    done = command("train", "project/a.yaml", "--tracking-uri=none", *flags(SMALL))
    del sys.modules["my_hooks"]
    assert done.status == 2
    assert 'my_hooks.py", line 2, in tune' in done.err


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("nowhere:f", "Cannot import"),
        ("math:pi", "cannot be called"),
        (3, "should be a function"),
        (lambda run: (yield), "cannot yield"),
    ],
)
def test_a_wrong_callback_is_refused_before_anything_starts(callback, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn("Counting", callbacks=[callback])
    assert not Path("runs").exists()


def test_a_restarted_job_picks_its_run_up_with_what_callbacks_changed(mlflow_url):
    settings = {"tracking_uri": mlflow_url, "run.key": "live", "lr": 0.1}
    first = learn("Counting", steps=64, callbacks=[lambda run: run.set(lr=0.2)], **settings)
    again = learn("Counting", steps=128, **settings)
    assert (again.run_id, newest(again.run_dir).config.lr) == (first.run_id, 0.2)


keys = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
plain_values = st.recursive(
    keys | st.sampled_from(["tuple", "dict", "array"]),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(value=plain_values)
def test_plain_data_reads_back_from_json_as_it_was(value):
    stored = json.loads(json.dumps(plain_data.encode(value, "value")))
    assert repr(plain_data.decode(stored)) == repr(value)


@pytest.mark.parametrize("value", [Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1])])
def test_the_standard_librarys_dicts_keep_their_kind(value):
    assert repr(plain_data.decode(plain_data.stored(value, "value"))) == repr(value)


def test_an_array_keeps_its_shape_and_type_and_a_circle_is_refused():
    array = np.arange(6, dtype=np.int16).reshape(3, 1, 2)
    np.testing.assert_array_equal(
        plain_data.decode(plain_data.encode(array, "")), array, strict=True
    )
    circle = []
    circle.append(circle)
    with pytest.raises(dist_pg.InputError, match="limit of 32 levels"):
        plain_data.encode(circle, "run.state")


def test_stop_at_return_waits_for_more_than_the_first_short_episodes():
    settings = {"sampling.envs_per_worker": 16, "sampling.fresh_steps": 16, "stop_at_return": -1e9}
    counts = series(learn("Ragged", **settings).run_dir, "episode/count")
    assert 0 < counts[-2] < 32 <= counts[-1]


def test_a_run_that_ended_early_goes_on_only_when_asked(capfd):
    first = learn("Counting", steps=256, callbacks=[lambda run: run.stop()])
    assert dist_pg.resume(first).updates == 1
    assert "ended early" in capfd.readouterr().err
    assert dist_pg.resume(first, steps=256, callbacks=[]).updates == 4


def test_a_new_argument_on_resume_wins_over_an_attribute_of_its_name():
    first = learn("Levelled", steps=128, callbacks=[lambda run: run.set_env(level=100)])
    assert dist_pg.resume(first, steps=192, callbacks=[], env_kwargs={"level": 2}).return_mean == 4


def test_a_value_that_the_environment_refuses_is_not_stored(monkeypatch):
    def refuse(env, value):
        assert value is None

    monkeypatch.setattr(toys.Levelled, "goal", property(id, refuse), raising=False)
    with pytest.raises(AssertionError):
        learn("Levelled", out="run", callbacks=[lambda run: run.set_env(goal=3)])
    assert dist_pg.resume("run", steps=128, callbacks=[]).updates == 2


def test_seeds_form_one_group_though_a_callback_took_their_settings_apart(command):
    def adapt(run):
        run.set(lr=abs(run.metrics["episode/return"]) / 1000)

    runs = [learn("Ragged", steps=128, seed=seed, callbacks=[adapt]).run_dir for seed in (0, 1)]
    assert len({newest(run).config.lr for run in runs}) == 2
    assert [row["runs"] for row in command("compare", *runs, "--json").json["groups"]] == [2]
