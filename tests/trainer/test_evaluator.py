"""Evaluation while training, the best policy, videos and alarms."""

import sys
import threading
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import dist_pg
from dist_pg import config
from dist_pg.evaluation import in_environment, random_play
from dist_pg.learning.learner import Learner
from dist_pg.process import child_process
from dist_pg.progress import advice
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import store
from tests.support import learn, metrics, train


def evaluations(run_dir):
    rows = (row for row in metrics(run_dir) if "evaluation/return" in row)
    return [(row["step"], row["evaluation/return"]) for row in rows]


def test_the_saved_policy_scores_what_training_scored(command):
    result = train("Hopper-v5", steps=256, seed=4, **{"evaluation.episodes": 2})
    again = command("evaluate", result.run_dir, "--best", "--episodes=2", "--seed=4", "--json").json
    assert evaluations(result.run_dir) == [(256, pytest.approx(again["return_mean"], rel=1e-4))]


def test_training_goes_on_during_an_evaluation_and_the_best_policy_is_kept(monkeypatch):
    """The first evaluation ends only when training has reached its last update."""
    update, last_update, scores = Learner.update, threading.Event(), [1.0, 1.0, 9.0]

    def note(learner, batches):
        if learner.version == 9:
            last_update.set()
        return update(learner, batches)

    def slow(work, **limits):
        if work.func is random_play.evaluate:
            return in_environment.Evaluation(3, 0, 0, 1)
        assert last_update.wait(60)
        return in_environment.Evaluation(1, scores.pop(), 0, 1)

    monkeypatch.setattr(Learner, "update", note)
    monkeypatch.setattr(child_process, "call", slow)
    result = train("Bandit", steps=640, **{"evaluation.every": 0})
    assert evaluations(result.run_dir)[:2] == [(64, 9), (640, 1)]
    assert checkpoints.read_best(RunFolder(Path(result.run_dir))).state.env_steps == 64
    assert dist_pg.load(result.run_dir, best=True).value([1]) != dist_pg.load(result.run_dir).value(
        [1]
    )


def test_an_evaluation_that_takes_too_long_costs_one_hint(capfd):
    settings = {"evaluation.episodes": 10**6, "evaluation.timeout": 0.3, "evaluation.every": 0}
    assert train("Counting", steps=640, **settings).status == "FINISHED"
    assert capfd.readouterr().err.count("evaluation.timeout") == 1


@pytest.mark.slow
def test_a_child_gets_time_for_as_long_as_it_makes_progress():
    def steps(count, seconds):
        for _ in range(count):
            child_process.note_progress()
            time.sleep(seconds)
        return count

    assert child_process.call(lambda: steps(40, 0.1), timeout=3, since_progress=True) == 40
    with pytest.raises(child_process.TookTooLong, match="stood still"):
        child_process.call(lambda: steps(1, 600), timeout=1, since_progress=True)


@pytest.mark.parametrize(("timeout", "follows"), [("auto", True), (60, False)])
def test_only_a_timeout_that_was_given_limits_a_whole_evaluation(monkeypatch, timeout, follows):
    asked = []
    monkeypatch.setattr(
        child_process, "call", lambda work, **limits: asked.append(limits) or work()
    )
    learn("Counting", steps=64, **{"evaluation.episodes": 1, "evaluation.timeout": timeout})
    assert [limits["since_progress"] for limits in asked] == [
        follows
    ] * 2  # random actions, and the policy


@pytest.fixture
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)


def frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    assert next(reader)["codec"] == "h264"  # which browsers play
    return [np.frombuffer(frame, np.uint8) for frame in reader]


def test_with_no_display_mujoco_gives_a_video_that_is_not_black(no_display, mlflow_url):
    settings = {"evaluation.video": True, "evaluation.video_steps": 12, "tracking_uri": mlflow_url}
    result = learn("Hopper-v5", steps=64, **settings)
    [artifact] = store.connect(mlflow_url).list_artifacts(result.run_id, "videos")
    first, *_, last = frames(Path(result.run_dir, "artifacts", artifact.path))
    assert first.mean() > 20
    assert (first != last).any()


@pytest.mark.parametrize(
    ("name", "fault", "hint"),
    [
        ("Hopper-v5", "gl", "libosmesa6"),
        ("Hopper-v5", "extra", "pip install '.[video]'"),
        ("Counting", "none", "no render mode rgb_array"),
    ],
)
def test_where_there_can_be_no_video_there_is_one_hint(monkeypatch, capfd, name, fault, hint):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    if fault == "extra":
        monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    result = learn(name, steps=640, **{"evaluation.video": True, "evaluation.every": 0})
    assert result.status == "FINISHED"
    assert capfd.readouterr().err.count(hint) == 1


@pytest.mark.parametrize(
    ("sign", "setting"),
    [
        ({"weights/ess": 0.05}, "prefix_decay"),
        ({"policy/std": 0.001}, "learner.exploration"),
        ({"waiting/workers": 0.9}, "learner.passes"),
    ],
)
def test_an_alarm_is_raised_once_when_its_sign_lasts(caplog, sign, setting):
    alarms = advice.Alarms(config.validate({"env": "X"}))
    well = {"weights/ess": 0.9, "policy/std": 0.3, "waiting/workers": 0.1}
    for row in [well, well | sign] * 10:
        alarms.look_at(row)
    assert not caplog.records
    for _ in range(20):
        alarms.look_at(well | sign)
    [record] = caplog.records
    assert setting in record.message


def test_the_weight_profile_counts_each_use_of_a_step_by_timestep_and_lag():
    result = learn("Counting", steps=192, lag=1, learner={"window": 2})
    profile = checkpoints.read_newest(RunFolder(Path(result.run_dir))).state.part("profile")
    assert profile["lag"][:4, 0].tolist() == [64, 3 * 64, 64, 0]
    assert profile["timestep"][:3, 0].sum() == 5 * 64
    assert profile["timestep"][:, 1].sum() == pytest.approx(5 * 64)
