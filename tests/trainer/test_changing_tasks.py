"""After `set_env` or a resume, nothing that measures the run mixes the two tasks."""

import itertools
import math
import os
import threading
from pathlib import Path

import pytest

import dist_pg
from dist_pg.process import child_process
from dist_pg.storage import checkpoints, datasets
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import store
from tests.support import learn, metrics, newest, train
from tests.toys import Toy


class Paying(Toy):
    """An episode earns the `pay` that it began with, at its end."""

    def __init__(self, pay=1.0, length=8):
        self.pay, self.length = pay, length

    def reset(self, **options):
        self.promised = self.pay
        return super().reset(**options)

    def step(self, action):
        *answer, _ = super().step(action)
        return *answer, {"is_success": self.promised == 1}

    def act(self, action):
        return self.promised * (self.age >= self.length), self.age >= self.length


class Choosy(Toy):
    """One step, which pays for the action `wanted`."""

    def __init__(self, wanted=0, pay=1.0):
        self.wanted, self.pay = wanted, pay

    def act(self, action):
        return self.pay * (action == self.wanted), True


class Fragile(Paying):
    level = fault = 0

    def reset(self, **options):
        assert not (self.level == 3 and self.fault == "reset")
        return super().reset(**options)

    def act(self, action):
        assert not (self.level == 3 and self.fault == "step")
        if self.level == 3 and self.fault == "crash":
            os._exit(1)
        return super().act(action)


@pytest.fixture
def evaluating_here(monkeypatch):
    monkeypatch.setattr(child_process, "call", lambda work, **limits: work())


def series(run_dir, name):
    return [row[name] for row in metrics(run_dir) if name in row]


@pytest.mark.parametrize("envs", [4, 128])
def test_no_episode_from_before_a_change_counts(envs):
    seen = []

    def harder(run):
        seen.append([run.metrics.get(f"episode/{name}") for name in ("return", "success")])
        assert run.updates != 6 or math.isnan(run.metrics["episode/return"])
        if run.updates == 5:
            run.set_env(pay=0.25)

    sampling = {"sampling.envs_per_worker": envs, "sampling.fresh_steps": 2 * envs}
    result = learn(Paying, steps=36 * envs, callbacks=[harder], **sampling)
    assert seen[4] == [1, 1]
    # The episodes that were under way end in update 8, and the first new ones in update 12.
    assert seen[5:] == [[None, None]] * 6 + [[0.25, 0]] * 7
    assert set(series(result.run_dir, "episode/return")) == {1, 0.25}


def test_a_task_that_never_stands_still_has_a_return():
    gliding = [lambda run: run.set_env(pay=1 + run.updates / 1000)]
    result = learn(Paying, env_kwargs={"length": 40}, steps=64 * 12, callbacks=gliding)
    returns = series(result.run_dir, "episode/return")
    assert len(returns) == 8 and 1 < returns[0] < returns[-1] == result.return_mean


def test_stop_at_return_needs_32_episodes_of_the_present_task():
    def harder(run):
        if run.metrics["episode/count"] >= 32:
            run.set_env(pay=0.5)

    assert learn(Paying, steps=640, stop_at_return=1, callbacks=[harder]).updates == 10
    alone = {"sampling.envs_per_worker": 1, "stop_at_return": 0.5}
    easy = learn(Paying, **alone)
    assert easy.env_steps == 32 * 8
    assert dist_pg.resume(easy, steps=640, env_kwargs={"pay": 0}).env_steps == 640


def test_a_final_return_is_compared_under_the_task_that_earned_it(command):
    def rising(run):
        run.set_env(pay=2 if run.updates < 4 else 3, length=8 if run.updates < 4 else 40)

    def final(result):
        [row] = command("compare", result.run_dir, "--json").json["groups"]
        return row["iqm"], row["settings"]["set_env.pay"]

    result = learn(Paying, steps=64 * 5, callbacks=[rising])
    assert final(result) == (2, "2")
    assert final(dist_pg.resume(result, steps=64 * 6, callbacks=[rising])) == (2, "2")
    assert final(dist_pg.resume(result, steps=64 * 12, callbacks=[rising])) == (3, "3")


def test_callbacks_see_no_evaluation_that_began_before_the_change(monkeypatch):
    has_changed, seen = threading.Event(), set()
    monkeypatch.setattr(child_process, "call", lambda work, **_: has_changed.wait(60) and work())

    def harder(run):
        seen.add(run.metrics.get("evaluation/return"))
        if run.updates == 2:
            run.set_env(pay=0.5)
            has_changed.set()
        if 0.5 in seen:
            run.stop()

    settings = {"evaluation.every": 0, "run.log_model": False}
    result = train(Paying, callbacks=[harder], **settings)
    assert (series(result.run_dir, "evaluation/return")[0], seen) == (1, {None, 0.5})


def test_nor_does_a_resume_show_them_the_one_that_led_to_it(evaluating_here):
    def promote(run):
        if run.metrics.get("evaluation/return") == 1:
            run.set_env(pay=0.5)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Paying, out="run", callbacks=[promote], **{"evaluation.every": 0})
    seen, steps = [], newest("run").state.env_steps + 64
    look = [lambda run: seen.append(run.metrics.get("evaluation/return"))]
    dist_pg.resume("run", steps=steps, callbacks=look, run={"log_model": False})
    assert seen == [None]


def test_every_use_of_a_run_plays_the_task_that_it_ended_on(command, evaluating_here):
    result = train(Paying, steps=128, callbacks=[lambda run: run.set_env(length=20, pay=3)])
    assert series(result.run_dir, "evaluation/length") == [20]
    assert dist_pg.evaluate(result, 1, best=True).length_mean == 20
    other = dist_pg.evaluate(result, 1, env_kwargs={"length": 5})
    assert (other.length_mean, other.return_mean) == (5, 3)
    collected = command("collect", result.run_dir, "--episodes=1", "--out=data", "--json").json
    assert (collected["steps"], collected["cut_episodes"]) == (20, 0)
    clone = command("imitate", "data", "--epochs=1", "--tracking-uri=none", "--json").json
    assert dist_pg.evaluate(clone["run_dir"], 1).length_mean == 20


@pytest.mark.slow
def test_a_video_shows_the_changed_task_and_no_file_is_overwritten(command, mlflow_url):
    brief = [lambda run: run.set_env(_max_episode_steps=4)]
    result = learn("CartPole-v1", steps=64, callbacks=brief, tracking_uri=mlflow_url)
    videos = [command("record", result.run_dir, "--json").json for _ in range(2)]
    assert [video["frames"] for video in videos] == [2, 2]  # at half of its 50 frames a second
    assert len({video["path"] for video in videos}) == 2
    assert len(store.connect(mlflow_url).list_artifacts(result.run_id, "videos")) == 2
    exports = [command("export", result.run_dir, "--json").json["path"] for _ in range(2)]
    assert [Path(path).name for path in exports] == ["policy.onnx", "policy-2.onnx"]


def test_ctrl_c_keeps_the_episodes_collected_so_far(command, monkeypatch):
    run, act, steps = learn(Choosy, steps=64).run_dir, Choosy.act, itertools.count()

    def until_interrupted(env, action):
        if next(steps) == 50:
            raise KeyboardInterrupt
        return act(env, action)

    monkeypatch.setattr(Choosy, "act", until_interrupted)
    done = command("collect", run, "--out=data", "--json")
    assert done.status == 1
    assert 0 < done.json["episodes"] == len(datasets.read("data").episodes) <= 50


def test_episodes_that_are_cut_are_counted(command):
    run = learn("Endless", steps=64, **{"sampling.episode_limit": 7}).run_dir
    for arguments in (["evaluate"], ["collect", "--out=data"]):
        assert command(*arguments, run, "--episodes=2", "--json").json["cut_episodes"] == 2


QUICK = {"lr": 0.05, "learner.schedule": "constant", "run.log_model": False}


def best_step(run_dir):
    return checkpoints.read_best(RunFolder(Path(run_dir))).state.env_steps


def test_the_best_policy_outlives_a_crash(evaluating_here):
    untrained = learn(Choosy, steps=64, lr=0, out="run")
    [early] = Path("run/checkpoints").glob("*64.safetensors")
    wanted = 1 - int(dist_pg.load(untrained).act([1]))
    settings = {"env_kwargs": {"wanted": wanted}, "evaluation.episodes": 1}
    dist_pg.resume("run", steps=64, **settings)
    assert dist_pg.resume("run", steps=640, **QUICK).evaluation_return == 1
    for file in set(Path("run/checkpoints").iterdir()) - {early}:
        file.unlink()
    assert dist_pg.resume("run", steps=128, lr=0).evaluation_return == 0
    assert best_step("run") == 640


def test_on_another_task_the_best_policy_plays_again_and_is_never_lost(evaluating_here):
    first = train(Choosy, steps=640, env_kwargs={"pay": 9}, **QUICK)
    dist_pg.resume(first, steps=704, env_kwargs={"pay": 1, "wanted": 1}, lr=0)  # a tie, at 0
    assert best_step(first.run_dir) == 704
    [earlier] = Path(first.run_dir, "artifacts/earlier_best").iterdir()
    assert dist_pg.evaluate(earlier, 1).return_mean == 9


def test_a_high_score_on_an_easier_task_does_not_stay_the_best(evaluating_here, capfd):
    # At QUICK's rate one update can undo the policy, and in a run this long the last one may.
    first = train(Choosy, steps=128, env_kwargs={"pay": 9}, **QUICK | {"lr": "auto"})
    assert first.evaluation_return == 9
    dist_pg.resume(first, steps=1920, callbacks=[lambda run: run.set_env(pay=1, wanted=1)])
    assert dist_pg.evaluate(first, 1, best=True).return_mean == 1
    [last_line] = [line for line in capfd.readouterr().err.splitlines() if "1,920/1,920" in line]
    assert "evaluation 9" not in last_line


@pytest.mark.parametrize(
    "fault", ["step", *(pytest.param(x, marks=pytest.mark.slow) for x in ("reset", "crash"))]
)
def test_a_value_that_the_environment_fails_on_is_undone_by_resume(capfd, fault):
    rising = [lambda run: run.set_env(level=run.updates, fault=fault)]
    first = learn(Fragile, steps=192, callbacks=rising)
    assert dist_pg.resume(first, steps=320, callbacks=[]).updates == 5
    assert newest(first.run_dir).callback_data.env_attributes["level"] == 2
    assert "fails with the level" in capfd.readouterr().err


def test_an_attribute_that_is_gone_does_not_lock_the_run(monkeypatch):
    first = learn(Fragile, steps=64, callbacks=[lambda run: run.set_env(level=1)])
    monkeypatch.delattr(Fragile, "level")
    with pytest.raises(dist_pg.InputError, match="had set 'level'"):
        dist_pg.evaluate(first)
    dist_pg.resume(first)
    assert not newest(first.run_dir).callback_data.env_attributes
