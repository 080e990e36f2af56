"""`resume`, `evaluate` and `act_batch`, objects for import strings, and good manners."""

import dataclasses
import functools
import json
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from torch.utils._pytree import tree_leaves

import dist_pg
from dist_pg.process import user_code
from dist_pg.tracking import store
from tests import toys
from tests.networks import SmallNetwork
from tests.release.record_release import NESTED
from tests.support import NO_EPILOGUE, SMALL, learn, metrics, newest, train

QUICK = SMALL | NO_EPILOGUE | {"tracking_uri": "none", "steps": 128}


def test_evaluation_has_its_own_arguments_during_the_run_and_afterwards(command):
    settings = {"env_kwargs.level": 1, "evaluation.env_kwargs.level": 5}
    result = train("Levelled", steps=64, **settings)
    assert (result.return_mean, result.evaluation_return) == (2, 10)
    assert dist_pg.evaluate(result).return_mean == 10
    found = dist_pg.evaluate(Path(result.run_dir), 3, env_kwargs={"level": np.float32(7)})
    typed = command(
        "evaluate", result.run_dir, "--episodes=3", "--set=env_kwargs.level=7", "--json"
    )
    assert dataclasses.asdict(found) | {"return_interval": [14, 14]} == typed.json
    assert (found.episodes, found.return_mean) == (3, 14)
    assert "env_kwargs.NAME" in command("evaluate", result.run_dir, "--set=level=7").err


def test_an_evaluation_with_other_spaces_is_refused():
    run = learn("Ragged", steps=64)
    with pytest.raises(dist_pg.InputError, match="action space"):
        dist_pg.evaluate(run, env_kwargs={"continuous": True})
    with pytest.raises(dist_pg.InputError, match="episodes should be"):
        dist_pg.evaluate(run, episodes=0)
    with pytest.raises(dist_pg.InputError, match="action space of the evaluation"):
        learn("Ragged", **{"evaluation.env_kwargs.continuous": True})


def test_resume_takes_what_can_safely_change_and_tells_mlflow(command, mlflow_url):
    settings = {"env_kwargs.level": 9, "learner.schedule": "constant"}
    first = train("Levelled", steps=64, tracking_uri=mlflow_url, **settings)
    changes = "--set=lr=0.25", "--set=env_kwargs.level=2", "--set=learner.window=1"
    assert command("resume", first.run_dir, "--steps=128", *changes).status == 0
    result = dist_pg.resume(first, steps="0.192k", run={"keep_checkpoints": 1}, seed=0)
    assert (type(result), result.run_id, result.return_mean) == (dist_pg.Result, first.run_id, 4)
    last = [row for row in metrics(first.run_dir) if "learner/lr" in row][-1]
    assert (last["learner/lr"], last["learner/replay_steps"]) == (0.25, 64)
    assert newest(first.run_dir).totals.best_return == 4  # and not 18, from another environment
    data = store.connect(mlflow_url).get_run(first.run_id).data
    assert (data.params["lr"], data.tags["resumed_with.lr"]) == ("0.001", "0.25")


@pytest.mark.parametrize(
    "change", ["policy.hidden=[3]", "policy.initial_std=2", "learner.optimizer=adam", "env=A-v0"]
)
def test_resume_refuses_any_other_change_by_name(command, change):
    run = learn("Counting", steps=64).run_dir
    done = command("resume", run, "--set", change)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert f"{change.partition('=')[0]} cannot change" in done.err


def test_importable_classes_are_stored_by_their_names():
    wrappers = [
        gymnasium.wrappers.FlattenObservation,
        {gymnasium.wrappers.ClipReward: {"max_reward": 0.5}},
    ]
    result = dist_pg.train(
        toys.Counting, wrappers=wrappers, policy={"network": SmallNetwork}, **QUICK
    )
    config = newest(result.run_dir).config
    assert (config.env, config.policy.network) == (
        "tests.toys:Counting",
        "tests.networks:SmallNetwork",
    )
    assert config.wrappers[0].endswith(":FlattenObservation")
    assert dist_pg.evaluate(result).return_mean == 1.5


def test_local_classes_and_lambdas_train_evaluate_elsewhere_load_and_resume():
    class Network(SmallNetwork):
        pass

    def doubled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)

    settings = QUICK | {"evaluation.episodes": 1, "policy.network": Network, "wrappers": [doubled]}
    result = dist_pg.train(functools.partial(toys.Counting, length=4), **settings)
    assert (
        result.return_mean == result.evaluation_return == dist_pg.evaluate(result).return_mean == 8
    )
    assert dist_pg.resume(result, steps=192).updates == 3


SCRIPT = f"""
import dist_pg
from tests.toys import Counting
loss = lambda batch: batch.policy.entropy().mean()
dist_pg.train(lambda: Counting(), out="run", learner={{"extra_loss": loss}}, **{QUICK})
"""


def test_another_program_is_told_to_give_unnamed_code_again_and_then_can():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, capture_output=True)
    assert dist_pg.load("run").act([0]) in (0, 1)
    with pytest.raises(dist_pg.InputError, match="exists only in the program that made this run"):
        dist_pg.resume("run", steps=192)
    given = {"env": lambda: toys.Counting(), "learner.extra_loss": lambda batch: 0}
    assert dist_pg.resume("run", steps=192, **given).updates == 3


def test_an_environment_object_is_refused_with_the_fix():
    with pytest.raises(dist_pg.InputError, match="class or function that builds"):
        dist_pg.train(gymnasium.make("CartPole-v1"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Pendulum-v1", {}),
        ("FrozenLake-v1", {}),
        ("Masked", {"env_kwargs": {"custom": "observation"}}),
        ("AnySpaces", {"env_kwargs": {"spaces": NESTED.to_json()}, "policy.memory": 3}),
    ],
)
def test_a_batch_gets_the_actions_of_its_rows_in_a_vector_environments_form(name, settings):
    run = learn(name, steps=192, lr=0.02, **settings)
    spaces, together, listed = newest(run.run_dir).spaces, dist_pg.load(run), dist_pg.load(run)
    alone = [dist_pg.load(run) for _ in range(3)]
    actions = gymnasium.vector.utils.batch_space(spaces.action, 3)
    spaces.observation.seed(0)
    for starts in ([1, 1, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]):
        rows = [spaces.observation.sample() for _ in alone]
        for index in np.flatnonzero(starts):
            alone[index].reset()
        stacked = concatenate(spaces.observation, rows, create_empty_array(spaces.observation, 3))
        expected = tree_leaves([policy.act(row) for policy, row in zip(alone, rows, strict=True)])
        for policy, given in ((together, stacked), (listed, rows)):
            found = policy.act_batch(given, episode_starts=starts)
            assert actions.contains(found)
            for one, other in zip(
                tree_leaves(list(iterate(actions, found))), expected, strict=True
            ):
                np.testing.assert_allclose(one, other, atol=1e-5)


def test_a_batch_is_sampled_if_asked_and_a_wrong_one_is_refused():
    policy = dist_pg.load(learn("Pendulum-v1", steps=64, policy={"memory": 2}))
    assert len(np.unique(policy.act_batch(torch.zeros(9, 3), deterministic=False))) > 5
    for wrong, message in [
        (np.zeros(3), r"shape \(3,\), but a batch"),
        (np.full((9, 3), np.nan), "NaN"),
        (np.zeros((2, 3)), "remembers 9 episodes"),
    ]:
        with pytest.raises(dist_pg.InputError, match=message):
            policy.act_batch(wrong)


CALLER = """
import json, logging, os, random, sys
import numpy, torch

def state():
    loggers = [logging.getLogger(name) for name in ("", "dist_pg", "mlflow", "alembic", "ray")]
    return {
        "random": hash(random.getstate()),
        "numpy": str(numpy.random.get_state()),
        "torch": hash(tuple(torch.get_rng_state().tolist())),
        "variables": dict(os.environ),
        "loggers": [(str(each.handlers), each.level, each.propagate) for each in loggers],
        "threads": torch.get_num_threads(),
    }

logging.basicConfig(filename="mine.log", filemode="w", level=logging.WARNING)
states = [state()]
import dist_pg
run = dist_pg.train("tests.toys:Noise-v0", **json.loads(sys.argv[1]))
states.append(state())
dist_pg.resume(run, steps=128, workers=0)
dist_pg.evaluate(run, episodes=1)
dist_pg.load(run).act([0, 0], deterministic=False)
states.append(state())
logging.warning("still mine")
print(json.dumps(states))
"""


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_calls_leave_the_callers_generators_loggers_and_variables_alone(workers, monkeypatch):
    for name in store.ENVIRONMENT.keys() - {"MLFLOW_DISABLE_TELEMETRY"}:
        monkeypatch.delenv(name)
    settings = SMALL | {"steps": 64, "workers": workers, "cluster.env_vars.PACE": "1"}
    settings |= {"sampling.episode_limit": 5, "tracking_uri": None}
    arguments = [sys.executable, "-c", CALLER, json.dumps(settings)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    before, *after = json.loads(done.stdout)
    assert after == [before, before]
    assert Path("mine.log").read_text().endswith("still mine\n")


@pytest.mark.slow
def test_a_type_checker_follows_the_interface():
    Path("mine.py").write_text(
        "import dist_pg\n"
        "def stop(run: dist_pg.Run) -> None:\n    run.stpo()\n"
        "result = dist_pg.resume(dist_pg.train('X', callbacks=[stop]))\n"
        "reveal_type(dist_pg.evaluate(result).return_mean)\n"
        "reveal_type(dist_pg.load(result).value([0]))\n"
    )
    arguments = [sys.executable, "-m", "mypy", "--follow-imports=silent"]
    said = subprocess.run([*arguments, "mine.py"], capture_output=True, text=True).stdout
    assert '"Run" has no attribute "stpo"' in said
    assert said.count("float") == 2
    assert "Found 1 error" in said


def test_naming_code_again_changes_nothing_else():
    def wrap(env):
        return env

    settings = {
        "wrappers": [wrap, "FlattenObservation"],
        "policy.network": lambda shape: SmallNetwork(shape),
    }
    run = learn("Ragged", steps=64, **settings)
    with pytest.raises(dist_pg.InputError, match="wrappers cannot change"):
        dist_pg.resume(run, wrappers=[wrap])
    with pytest.raises(dist_pg.InputError, match="gives other outputs than where it was trained"):
        dist_pg.resume(run, policy={"network": lambda shape: SmallNetwork(shape, width=9)})


def test_a_script_that_runs_again_finds_its_own_classes(monkeypatch):
    script_class = type("Mine", (toys.Counting,), {"__module__": "__main__"})
    monkeypatch.setattr(sys.modules["__main__"], "Mine", script_class, raising=False)
    run = dist_pg.train(script_class, **QUICK)
    monkeypatch.setattr(user_code, "_held", {})  # as in a new process
    assert dist_pg.resume(run, steps=192, evaluation={"episodes": 1}).evaluation_return == 3


def test_a_factory_that_cannot_be_pickled_costs_only_the_evaluations(capfd):
    lock = threading.Lock()
    result = dist_pg.train(lambda: toys.Counting(lock=lock), **QUICK | {"evaluation.episodes": 1})
    assert result.status == "FINISHED"
    assert "cannot be sent to another process" in capfd.readouterr().err
