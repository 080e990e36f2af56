"""What people expect who come from other trainers."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import dist_pg
from dist_pg.config import Config, other_trainers, reference, write_types
from dist_pg.distributed import jobs
from dist_pg.progress import waiting
from tests.support import ROOT, learn, metrics, train


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("learning_rate", "lr"), ("n_steps", "sampling.fresh_steps"), ("ent_coef", "entropy_bonus")],
)
def test_another_trainers_name_is_answered_with_ours(command, theirs, ours):
    with pytest.raises(dist_pg.InputError, match=ours):
        dist_pg.train("CartPole-v1", **{theirs: 1})
    for given in ["--set", f"learner.{theirs}=1"], [f"--{theirs.replace('_', '-')}", 1]:
        done = command("train", "CartPole-v1", *given)
        assert done.status == 2 and ours in done.err


def test_each_answer_is_a_setting_and_the_page_agrees():
    for theirs, ours in other_trainers.OURS_BY_THEIRS.items():
        assert ours.partition(",")[0] in Config.settings()
        assert not {*theirs} & {name.rpartition(".")[2] for name in Config.settings()}
    rows = re.findall(
        r"(?m)^\| `(\w+)`.*\| `([\w.]+)`[^|]*\|$", (ROOT / "docs/coming-from.md").read_text()
    )
    assert len(rows) > 10
    assert [x for x in rows if f"is {x[1]}" not in other_trainers.answer_to(x[0])] == []


def test_help_begins_with_a_dozen_settings(command):
    first = command("train", "--help").out.split("matter most")[1].split("Other settings")[0]
    assert tuple(re.findall(r"(?m)^  ([\w.]+)=", first)) == reference.MAIN_SETTINGS
    assert len(reference.MAIN_SETTINGS) == 12


def test_the_typed_settings_are_todays():
    assert (ROOT / "dist_pg/config/typed.py").read_text() == write_types.source()


@pytest.mark.slow
def test_a_type_checker_finds_a_wrong_setting():
    Path("script.py").write_text(
        "import dist_pg\n"
        "run = dist_pg.train('Ant-v5', steps='1M', gamma='auto', learner={'passes': 8})\n"
        "dist_pg.resume(run, steps=2, lr=3e-4)\n"
        "dist_pg.train('Ant-v5', teacher=run, learning_rate=3e-4)\n"
        "dist_pg.resume(run, learner={'passes': 'many'})\n"
    )
    check = [sys.executable, "-m", "mypy", "--follow-imports=silent", "script.py"]
    found = subprocess.run(
        [*check, f"--cache-dir={ROOT}/.mypy_cache"], capture_output=True, text=True
    )
    assert re.findall(r"script.py:(\d): error", found.stdout) == ["4", "5"], found.stdout


def test_history_has_each_metric_and_the_line_the_latest_evaluation(capfd):
    def until_evaluated(run):
        if (
            "evaluation/return" in run.metrics
            and run.state.setdefault("at", run.updates) < run.updates
        ):
            run.stop()

    result = train("CartPole-v1", steps="1G", callbacks=[until_evaluated], evaluation={"every": 0})
    rows = [row for row in metrics(result.run_dir) if "episode/return" in row]
    steps, values = result.history["episode/return"]
    assert [*zip(steps, values, strict=True)] == [(x["step"], x["episode/return"]) for x in rows]
    assert result.history["evaluation/return"][1][-1] == result.evaluation_return
    assert re.search(r"length \d+  evaluation \d+", capfd.readouterr().err)


def test_a_run_that_waits_says_for_what(connection, capfd, monkeypatch):
    monkeypatch.setattr(waiting, "FIRST_SECONDS", 0.5)

    def leave(run):
        run.stop()

    learn("Sleepy", workers=1, env_kwargs={"seconds": 0.1}, callbacks=[leave])
    assert "Waiting for a batch from the workers" in capfd.readouterr().err


def test_the_floors_that_submit_checks_are_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={jobs.OLDEST_PYTHON}"
    assert f"ray[default]>={jobs.OLDEST_RAY}" in project["dependencies"]
