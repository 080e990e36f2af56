import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dist_pg
from dist_pg.distributed import tuning
from dist_pg.distributed.connection import connect
from dist_pg.evaluation import comparison, labels
from dist_pg.planning import targets
from dist_pg.storage.run_folder import RunFolder
from dist_pg.storage.sweep_folder import SweepFolder
from dist_pg.tracking import store
from tests.support import SAMPLES, SMALL, flags, has_trained, learn, newest, spawn, toy, wait_until


@given(values=st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20))
def test_the_interquartile_mean_is_scipys_trimmed_mean(values):
    found = comparison.interquartile_mean(np.array(values))
    assert found == pytest.approx(stats.trim_mean(values, 0.25), abs=1e-6)


@pytest.mark.parametrize("runs", [2, 3, 4, 5, 8, 30])
def test_the_interval_covers_the_truth_95_times_in_100(runs):
    _, low, high = comparison.with_interval(np.random.default_rng(0).normal(size=(4000, runs)))
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.025)


def test_the_interval_of_three_is_students():
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval()
    assert comparison.with_interval(np.array([1, 2, 6]))[1:] == pytest.approx(expected)


def test_lists_are_crossed_and_distributions_are_drawn_for_each():
    space = {"a": [1, 2], "b": ["x", "y", "z"], "lr": {"loguniform": [1e-4, 1e-2]}}
    points = tuning.draw(space, samples=2, repeats=1)
    assert len({(point["a"], point["b"]) for point in points}) == 6
    assert len({point["lr"] for point in points if 1e-4 <= point["lr"] <= 1e-2}) == 12


@pytest.fixture
def one_cpu():
    """One Ray for both rounds, and one process for each round's trials."""
    with connect(workers=1):
        yield


@pytest.mark.slow
@pytest.mark.usefixtures("one_cpu")
def test_a_sweep_makes_child_runs_resumes_what_failed_and_is_compared(command, mlflow_url):
    Path("flaky.py").write_text(
        "import gymnasium, os\nfrom tests.toys import Bandit\n"
        "class Flaky(Bandit):\n"
        "    def act(self, action):\n"
        "        assert self.scale == 1 or os.path.exists('mended'), 'not mended'\n"
        "        return super().act(action)\n"
        "gymnasium.register('Flaky-v0', entry_point=Flaky)"
    )
    options = ["--search", "env_kwargs.scale=[1, 100]", "--seeds=2", "--steps=128", *flags(SMALL)]
    first = command(
        "sweep", "flaky:Flaky-v0", *options, "--out=s", "--tracking-uri", mlflow_url, "--json"
    )
    assert first.status == 1
    assert [trial["status"] for trial in first.json["trials"]] == ["FINISHED"] * 2 + ["FAILED"] * 2
    assert "not mended" in first.err

    Path("mended").touch()
    resumed = command("resume", "s", "--json").json
    assert (resumed["status"], resumed["trials"][:2]) == ("FINISHED", first.json["trials"][:2])
    attempts = [json.loads(Path(f"s/trial-{n}/run.json").read_text())["attempt"] for n in range(4)]
    assert attempts == [0, 0, 1, 1]
    client = store.connect(mlflow_url)
    parent = client.get_run(resumed["run_id"])
    children = client.search_runs(
        [parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent.info.run_id}'"
    )
    assert [run.info.status for run in [parent, *children]] == ["FINISHED"] * 5

    compared = command("compare", "s", "--json").json
    assert Path(compared["plot"]).read_bytes().startswith(b"\x89PNG")
    best, other = compared["groups"]
    returns = [trial["return_mean"] for trial in resumed["trials"][2:]]
    assert (best["group"], best["runs"], other["runs"]) == ('env_kwargs={"scale": 100}', 2, 2)
    assert best["low"] <= min(returns) <= best["iqm"] == np.mean(returns)
    shutil.rmtree("s/trial-3")  # as if it had run on another node
    assert command("compare", "s", "--json").json["groups"] == compared["groups"]
    by_id = command(
        "compare", *(run.info.run_id for run in children), "--tracking-uri", mlflow_url, "--json"
    )
    assert by_id.json["groups"] == compared["groups"]


def labels_of(*runs):
    return labels.labels([targets.without_task(env, settings) for env, settings in runs])


def test_a_label_leaves_out_what_a_preset_brought():
    tasks = ["Hopper-v5", "Ant-v5", "HalfCheetah-v5", "Walker2d-v5"]
    assert labels_of(*((name, {}) for name in tasks)) == [f"env={name}" for name in tasks]
    assert labels_of(("X", {"estimator": "reinforce"}), ("X", {"lr": 0.000123456789})) == [
        "estimator=reinforce lr=auto",
        "estimator=causal lr=0.0001235",
    ]


@given(
    st.lists(
        st.fixed_dictionaries(
            {name: st.floats(0.1, 0.9) for name in ("gamma", "lr", "learner.beta1", "gae_lambda")}
            | {"env_kwargs.path": st.sampled_from(["a" * 99 + end + "a" * 99 for end in "xy"])}
        ),
        min_size=1,
        max_size=6,
        unique_by=str,
    )
)
def test_labels_are_short_and_all_different(runs):
    found = labels_of(*(("X", settings) for settings in runs))
    assert len(set(found)) == len(runs)
    assert max(map(len, found)) <= labels.MAX_LENGTH + len(" #9")


def test_runs_on_different_tasks_get_a_narrow_table(command):
    runs = [learn(name, steps=640).run_dir for name in ("Hopper-v5", "Walker2d-v5", "CartPole-v1")]
    _, *table = command("compare", *runs).out.splitlines()
    assert (len(table), max(map(len, table)) < 60) == (4, True)
    groups = {row["group"]: row for row in command("compare", *runs, "--json").json["groups"]}
    assert groups["env=Hopper-v5"]["settings"]["env"] == "Hopper-v5"


def test_a_run_with_no_finished_episode_cannot_be_compared(command):
    done = command("compare", learn("Endless", steps=64).run_dir)
    assert done.status == 2
    assert "no finished episode" in done.err


def test_the_stored_format_1_sweep_opens(command):
    plan = SweepFolder(Path(shutil.copytree(SAMPLES / "sweep-format-1", "s"))).read()
    assert [plan.config_of(index)[0].seed for index in range(len(plan.trials))] == [0, 1]


def test_a_sweep_that_lacks_a_run_is_not_compared(command):
    shutil.copytree(SAMPLES / "sweep-format-1", "s")
    learn("Bandit", steps=64, out="s/trial-0")
    done = command("compare", "s")
    assert (done.status, "lacks its run trial-1" in done.err) == (2, True)
    learn("Bandit", steps=64, seed=1, out="s/trial-1")
    assert group_sizes(command, "s", "s/trial-0") == {"env=tests.toys:Bandit-v0": 2}


def group_sizes(command, *runs):
    groups = command("compare", *runs, "--json").json["groups"]
    return {row["group"]: row["runs"] for row in groups}


def test_only_runs_with_the_same_past_share_a_row(command):
    def interrupt(run):
        if Path("stop").exists():
            raise KeyboardInterrupt

    def run(name, seed, steps=128, **settings):
        learn("Levelled", out=name, seed=seed, steps=steps, callbacks=[interrupt], **settings)

    run("plain", 0)
    run("short", 1, steps=64)
    dist_pg.resume("short", steps=128, callbacks=[interrupt])
    Path("stop").touch()
    for seed, name in enumerate(["resumed", "changed", "unfinished"], 2):
        with pytest.raises(KeyboardInterrupt):
            run(name, seed, lr=0.5 if name == "changed" else "auto")
    Path("stop").unlink()
    dist_pg.resume("resumed", callbacks=[interrupt], run={"keep_checkpoints": 1})
    dist_pg.resume("changed", callbacks=[interrupt], lr="auto")
    found = group_sizes(command, "plain", "short", "resumed", "changed", "unfinished")
    assert found.pop("env=tests.toys:Levelled-v0") == 2
    assert list(found.values()) == [1, 1, 1]
    for word in ("steps_until_64=64", "lr_until_64=0.5", "unfinished_at=64"):
        assert any(word in label for label in found)


@pytest.mark.parametrize(
    "setting",
    [
        lambda value: lambda run: run.set_env(level=value),
        lambda value: lambda run: run.set(lr=value / 100),
        lambda value: lambda run: run.updates == value and run.stop(),
    ],
)
def test_closures_share_a_row_only_if_they_hold_the_same(command, setting):
    runs = [
        learn("Levelled", steps=192, seed=seed, callbacks=[setting(value)]).run_dir
        for seed, value in enumerate([1, 1, 2])
    ]
    assert sorted(group_sizes(command, *runs).values()) == [1, 2]


def test_the_environments_variables_are_part_of_the_task(command):
    runs = [
        learn("Bandit", steps=64, seed=seed, **{"cluster.env_vars.LEVEL": level})
        for seed, level in enumerate(["easy", "easy", "hard"])
    ]
    assert sorted(group_sizes(command, *(run.run_dir for run in runs)).values()) == [1, 2]
    dist_pg.resume(runs[0], steps=128, **{"cluster.env_vars.LEVEL": "hard"})
    [row] = command("compare", runs[0].run_dir, "--json").json["groups"]
    assert "easy" in row["settings"]["cluster.env_vars_until_64"]


def test_a_second_comparison_keeps_the_first(command):
    run = learn("Bandit", steps=64).run_dir
    plots = [command("compare", run, "--json").json["plot"] for _ in range(2)]
    assert [Path(plot).name for plot in plots] == ["comparison.png", "comparison-2.png"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "stop"])
def test_however_a_sweep_is_stopped_its_trials_save(command, how):
    options = "--seeds=1", "--steps=1G", "--out=s", "--tracking-uri=none", "--json"
    sweep = spawn("sweep", toy("Bandit"), *options, *flags(SMALL))
    try:
        trained = wait_until(lambda: has_trained("s/trial-0"))[-1]["step"]
        if how == "stop":
            assert command("stop", "s", "--json").json["status"] == "KILLED"
        else:
            os.killpg(sweep.pid, getattr(signal, how))
        printed = json.loads(sweep.communicate(timeout=100)[0])
    finally:
        sweep.kill()
    assert (sweep.returncode, printed["status"]) == (1, "KILLED")
    assert RunFolder(Path("s/trial-0")).read_manifest().status == "KILLED"
    assert newest("s/trial-0").state.env_steps == has_trained("s/trial-0")[-1]["step"] >= trained


def test_another_seed_draws_other_points():
    space = {"lr": {"uniform": [0, 1]}}
    first, again, other = (tuning.draw(space, samples=3, repeats=1, seed=s) for s in (0, 0, 1))
    assert first == again != other
