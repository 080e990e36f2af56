import shutil
from pathlib import Path

import mlflow
import numpy as np
import onnxruntime
import pytest

import dist_pg
from tests.games import Signs
from tests.support import learn, metrics, newest, train

NAMED = {"dial": "dial", "zero": ["switch_0"], "one": "*_1"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("signs") / "run"
    return train(Signs, steps=6000, out=out, policy={"critic_only": "state"})


def test_agents_whose_spaces_differ_get_their_own_policies_and_metrics(trained):
    logged = {name: value for row in metrics(trained.run_dir) for name, value in row.items()}
    assert logged["switch/evaluation/return"] == 4 and logged["dial/evaluation/return"] > 39.5
    assert logged["switch/episode/return"] > 3.5 and logged["dial/episode/length"] == 4
    assert "dial/policy/std" in logged and "switch/policy/std" not in logged
    assert logged["switch/learner/replay_steps"] == 2 * logged["dial/learner/replay_steps"]
    assert trained.diagnosis is None


def test_each_is_loaded_served_and_exported_by_name(trained, command):
    assert dist_pg.load(trained, policy="switch").act(1) == 1
    with pytest.raises(dist_pg.InputError, match="dial, switch"):
        dist_pg.load(trained)
    seen = np.float32([[-0.5], [0.5]])
    expected = dist_pg.load(trained, policy="dial").act_batch(seen)
    model = mlflow.pyfunc.load_model(str(Path(trained.run_dir, "artifacts/model-dial")))
    np.testing.assert_allclose(model.predict(seen), expected, atol=1e-6)
    exported = command("export", trained.run_dir, "--policy", "dial", "--json").json
    [found] = onnxruntime.InferenceSession(exported["path"]).run(
        None, {exported["inputs"][0]: seen}
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_one_policy_plays_beside_an_opponent(trained):
    found = dist_pg.evaluate(trained, 40, opponent="random", policy="switch")
    assert (found.return_mean, found.loss_rate) == (4, 1)
    assert found.opponent_return_mean == pytest.approx(40 - 4 * 0.625, abs=0.4)


def test_a_frozen_policy_plays_is_not_trained_on_and_stays_with_the_run(trained):
    shutil.copytree(trained.run_dir, "source")
    frozen = {"zero": "source", "one": "random"}
    with pytest.raises(dist_pg.InputError, match="has trained dial, switch, and no 'zero'"):
        learn(Signs, agents={"policies": NAMED, "frozen": frozen})
    policies = {"dial": "dial", "switch": "switch_0", "one": "switch_1"}
    result = learn(
        Signs,
        steps=256,
        agents={"policies": policies, "frozen": {"switch": Path("source"), "one": "random"}},
    )
    shutil.rmtree("source")
    rows = metrics(dist_pg.resume(result, steps=1024).run_dir)
    assert {row["agent_return/switch_0"] for row in rows if "agent_return/switch_0" in row} == {4}
    assert np.mean([row["agent_return/switch_1"] for row in rows]) == pytest.approx(2, abs=0.3)
    assert rows[-1]["episode/count"] * 4 == 1024 and newest(result.run_dir).learning == ["dial"]
    assert dist_pg.evaluate(result).policy_return_means["switch"] == 4
    assert dist_pg.load(result).act([0.5]).shape == (1,)


def test_init_from_and_a_callback_go_by_name(trained):
    acted = []
    learn(
        Signs,
        steps=64,
        init_from=trained,
        callbacks=[lambda run: acted.append(run.policy("switch").act_batch([0, 1]))],
    )
    assert acted[0].tolist() == [0, 1]


@pytest.mark.slow
def test_on_workers_with_two_learners(connection):
    result = learn(Signs, steps=2000, workers=2, learners=2, agents={"policies": NAMED})
    assert dist_pg.evaluate(result).policy_return_means == pytest.approx(
        {"dial": 40, "zero": 4, "one": 4}, abs=1.5
    )


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ({"policies": {"all": "*"}}, "cannot share the policy all"),
        ({"policies": {"dial": "dial"}}, "no policy to switch_0, switch_1"),
        ({"policies": NAMED | {"more": "switch_*"}}, "gives switch_0 to zero and more"),
        ({"policies": NAMED | {"more": "dail"}}, "'dail' is none of the agents"),
        ({"policies": {"../up": "*"}}, "agents.policies"),
        ({"frozen": {"swich": "random"}}, "Did you mean 'switch'"),
        ({"frozen": {"switch": "random", "dial": "random"}}, "no policy to learn"),
        ({"league": 2}, "two players"),
    ],
)
def test_a_lineup_that_cannot_be_is_refused(agents, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(Signs, agents=agents)
