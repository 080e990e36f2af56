import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.config import restored, validate, yaml_text
from dist_pg.config.reference import config_file_text
from dist_pg.errors import InputError
from dist_pg.planning import asking, targets

CLEAN = "env: Hopper-v5\nlr: 0.0001\nsteps: 1000000\nlearner:\n  passes: 3\n"


def from_file(tmp_path, content, **overrides):
    file = tmp_path / "config.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return targets.without_task(str(file), overrides)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# 学习率, скорость\n" + CLEAN + "\n\nenv_kwargs:\npolicy:\n",
        CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6"),
        CLEAN.replace("0.0001", "'1E-4'").replace("1000000", "1_000_000"),
        CLEAN.replace("1000000", "1M"),
        CLEAN.replace("learner:\n  ", "learner."),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, content):
    assert from_file(tmp_path, content) == from_file(tmp_path, CLEAN)


def test_numbers_are_the_same_from_a_file_and_from_the_command_line(tmp_path):
    typed = asking.parse_assignments(["lr=1e-4", "steps=1.5k", "env_kwargs.dt=1e-3"])
    text = "env: X-v0\nlr: 1e-4\nsteps: 1500\nenv_kwargs: {dt: 1e-3}"
    config = targets.without_task("X-v0", typed)
    assert config == from_file(tmp_path, text)
    assert (config.lr, config.steps, config.env_kwargs) == (0.0001, 1500, {"dt": 0.001})


def test_text_stays_text(tmp_path):
    text = "env: X-v0\nenv_kwargs: {country: no, day: 2026-01-02, time: '1:30', size: 1M}"
    expected = {"country": "no", "day": "2026-01-02", "time": "1:30", "size": "1M"}
    assert from_file(tmp_path, text).env_kwargs == expected


LOOKS_LIKE_MORE = ["1.10", "007", "1e3", "no", "True", "2026-01-02", "0x1F", "1_000", ".inf", "="]


@pytest.mark.parametrize("typed", LOOKS_LIKE_MORE)
def test_every_text_setting_keeps_what_was_typed(tmp_path, typed):
    alone = ["run.key", "run.name", "run.experiment", "init_from", "guide.dataset"]
    lines = [(name, typed) for name in alone]
    lines += [(name, f"[{typed}]") for name in ("cluster.pip", "policy.critic_only")]
    lines += [("run.tags", f"{{1.10: {typed}, 1.1: x}}"), ("cluster.env_vars.A", typed)]
    in_file = from_file(tmp_path, "env: X\n" + "".join(f"{key}: {text}\n" for key, text in lines))
    by_flags = targets.without_task("X", asking.parse_assignments(map("=".join, lines)))
    stored = from_file(tmp_path, config_file_text(in_file))
    for config in (in_file, by_flags, stored):
        assert {config.by_name()[name] for name in alone} == {typed}
        assert config.cluster.pip == config.policy.critic_only == [typed]
        assert config.run.tags == {"1.10": typed, "1.1": "x"}
        assert config.cluster.env_vars == {"A": typed}


def test_one_value_may_be_text_here_and_a_number_there(tmp_path):
    config = from_file(tmp_path, "env: X\nrun: {tags: &both {dt: 0.10}}\nenv_kwargs: *both")
    assert (config.run.tags, config.env_kwargs) == ({"dt": "0.10"}, {"dt": 0.1})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("fix #3", "fix #3"), ("#1", "#1"), ("a: b", "a: b"), ("'x y'", "x y"), ("null", None)],
)
def test_text_on_the_command_line_needs_no_quotes(typed, meant):
    assert asking.parse_assignments([f"run.name={typed}"]) == {"run.name": meant}
    assert asking.parse_assignments(["env_kwargs.color=#f00"]) == {"env_kwargs.color": "#f00"}


def test_an_escaped_emoji_is_one_character_and_half_of_one_is_refused(tmp_path):
    settings = {"run": {"name": "go 🚀", "tags": {"a": "🚀"}}, "env_kwargs": {"🚀": ["🚀"]}}
    text = json.dumps({"env": "X"} | settings)
    assert "ud83d" in text
    assert from_file(tmp_path, text) == targets.without_task("X", settings)
    assert asking.parse_assignments([r'run.name="\ud83d\ude80"']) == {"run.name": "🚀"}
    for ask in (
        lambda: from_file(tmp_path, 'env: X\nrun.name: "\\ud83d"'),
        lambda: asking.parse_assignments(["run.name=caf\udce9"]),
        lambda: validate({"env": "X"}).changed(run={"name": "\ude80\ud83d"}),
    ):
        with pytest.raises(InputError, match=r"run\.name holds"):
            ask()


def test_a_runs_config_file_inherits_whatever_its_user_did_not_give(tmp_path):
    (file := tmp_path / "run.yaml").write_text(
        config_file_text(targets.without_task("CartPole-v1", {"policy.std": "trainable"}))
    )
    source = {"policy.memory": 8, "policy.activation": "relu", "policy.std": "fixed"}
    policy = targets.resolve(str(file), {}, inherited=source)[0].policy
    assert (policy.memory, policy.activation, policy.std) == (8, "relu", "trainable")


def test_flags_beat_the_file_which_beats_the_preset(tmp_path):
    preset = targets.without_task("CartPole-v1", {}).steps
    assert preset != targets.without_task("Other-v0", {}).steps
    assert from_file(tmp_path, "env: CartPole-v1").steps == preset
    assert from_file(tmp_path, "env: CartPole-v1\nsteps: 7").steps == 7
    config = from_file(tmp_path, CLEAN, steps=9, learner={"window": 2})
    assert (config.steps, config.learner.window, config.learner.passes) == (9, 2, 3)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0.5", "'gama'. Did you mean 'gamma'"),
        ("Gamma: 0.5", "Did you mean 'gamma'"),
        ("minibatch: 5", "Did you mean 'learner.minibatch'"),
        ("learner: {pases: 5}", "Did you mean 'learner.passes'"),
        ("gamma: 1.5", "gamma should be less than or equal to 1, got 1.5"),
        ("gamma: 0,99", "gamma should be a valid number"),
        ("lr: .inf", "lr should be a finite number"),
        ("weight_cap: .nan", "weight_cap should be greater than 0"),
        ("steps: 1,000", "without commas"),
        ("steps: 2.5", "steps should be a valid integer"),
        ("workers: true", "workers should be a number"),
        ("estimator: casual", "Did you mean 'causal'"),
        ("learner: 3", "group of settings"),
        ("seed: 1\nseed: 2", 'line 3: found duplicate key "seed"'),
        ("learner: {window: 1}\nlearner.window: 2", "'learner.window' is given twice"),
        ("learner:\n\twindow: 2", "line 3: found a tab"),
        ("seed:\u00a01\nlr: 1", "no-break space"),
        ("seed: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        ("seed: 1\n```", "leave out Markdown's"),
        ("// mine\nseed: 1", "a comment starts with #"),
        ("version: 99", "upgrade dist_pg"),
        ("lag: 4\nmax_lag: 2", "would drop every batch"),
        ("prefix_decay: 0", "per-step"),
        ("learner.baseline: mean", "already subtracts the learned value"),
        ("estimator: reinforce\nupdate: clip\nlearner.baseline: optimal", "set update: adam"),
        ("estimator: causal-mc\nsampling.whole_episodes: false", "needs sampling.whole_episodes"),
        ("sampling: {envs: 9, envs_per_worker: 4}", "sampling.envs_per_worker makes 8"),
        ("sampling.envs: 70000", "above 65,536"),
        ("learner.soap_layers: all", "'learner.soap_layers' is gone"),
        pytest.param("#" * 200_000, "limit of 128 KiB", id="large"),
        pytest.param("env_kwargs: " + "[" * 5000, "limit of 32 levels", id="deep"),
        pytest.param("env_kwargs: &a {a: *a}", "limit of 32 levels", id="endless"),
        pytest.param(BOMB, "limit of 100,000 values", id="aliases"),
    ],
)
def test_a_wrong_setting_gets_one_short_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as raised:
        from_file(tmp_path, f"env: Hopper-v5\n{text}")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "should hold settings"), ("seed: 1", "'env' is missing"), (b"# \xe9\n", "UTF-8")],
)
def test_a_file_that_is_no_config_says_why(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, content)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(kwargs=st.dictionaries(st.text(), json_values, max_size=3), lr=st.floats(0, 1))
def test_a_stored_config_reads_back_the_same(kwargs, lr):
    settings = {"env_kwargs": kwargs, "lr": lr, "weight_cap": "inf"}
    config = targets.without_task("Hopper-v5", settings)
    text = config_file_text(config)
    assert restored(yaml_text.parse(text.encode(), source="")).stored() == config.stored()


@pytest.mark.parametrize(("workers", "fragment"), [(0, 128), (1, 128), (4, 32), (8, 16), (64, 16)])
def test_fragments_shrink_with_more_workers_down_to_a_floor(workers, fragment):
    sampling = {"fresh_steps": 2048, "envs_per_worker": 16}
    assert validate({"env": "X", "workers": workers, "sampling": sampling}).fragment == fragment


def test_a_default_max_lag_follows_a_new_worker_count_and_a_given_one_stays():
    default = targets.without_task("X", {"sampling.fresh_steps": 256})
    assert default.changed(workers=64).lag_bound > default.lag_bound
    assert default.changed(max_lag=default.lag_bound, workers=64).lag_bound == default.lag_bound


def test_the_default_max_lag_allows_for_whole_episodes_that_fill_an_update():
    assert targets.without_task("X", {"estimator": "reinforce", "workers": 8}).lag_bound >= 16
