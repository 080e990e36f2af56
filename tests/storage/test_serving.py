"""`act`, the MLflow model and the ONNX file read the same, and refuse the same."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import dist_pg
from dist_pg.policies.exported_policy import GUARD, ExportedPolicy
from dist_pg.spaces import Spaces
from dist_pg.storage import onnx_export
from dist_pg.storage.served_policy import ServedPolicy
from dist_pg.tracking import mlflow_model
from tests.servers import fetch, free_port
from tests.support import learn, newest, wait_until

SPACES = Spaces(
    Dict(
        action_mask=MultiBinary(5),
        gear=Discrete(3, start=1),
        picture=Box(0, 255, (16, 16), np.uint8),
        speed=Box(-9, 9, (2,)),
    ),
    Tuple([MultiDiscrete([2, 3]), Box(-1, 1, (1,))]),
)
GOOD = {"action_mask": [1, 1, 0, 1, 1], "gear": 3, "picture": np.eye(16), "speed": [0.5, -20]}
BAD = [
    ("speed", [0, np.nan]),
    ("speed", [np.inf, 0]),
    ("gear", 0),
    ("gear", 4),
    ("picture", np.eye(16) / 2),
    ("picture", np.eye(16) * 256),
    ("action_mask", [1, -1, 1, 1, 1]),
    ("action_mask", [1, np.nan, 1, 1, 1]),
]


def served(result):
    return ServedPolicy(max(Path(result.run_dir).glob("checkpoints/step-*")))


def by_name(*rows):
    named = {f"observation.{key}": np.array([row[key] for row in rows]) for key in GOOD}
    return named | {"memory": np.zeros((len(rows), 2))}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, spaces = tmp_path_factory.mktemp("runs"), {"spaces": SPACES.to_json()}
    return {
        "nested": learn(
            "AnySpaces", steps=64, out=folder / "a", env_kwargs=spaces, policy={"memory": 2}
        ),
        "plain": learn("Pendulum-v1", steps=128, out=folder / "b", **{"run.log_model": True}),
    }


@pytest.mark.parametrize(("key", "value"), [*BAD, ("gear", 1.5), ("speed", [1, 2, 3])], ids=repr)
def test_a_wrong_part_is_refused_by_its_name(runs, key, value):
    policy, bad = dist_pg.load(runs["nested"]), GOOD | {key: value}
    for act in (
        lambda: policy.act(bad),
        lambda: policy.act_batch([GOOD, bad]),
        lambda: served(runs["nested"]).predict(by_name(bad)),
    ):
        with pytest.raises(dist_pg.InputError, match=f"observation.{key}"):
            act()
    np.testing.assert_equal(policy.act(GOOD), dist_pg.load(runs["nested"]).act(GOOD))


def test_a_table_and_records_are_read_by_name(runs):
    rows = [GOOD, GOOD | {"gear": 1, "speed": [3, 3]}]
    choices, push = dist_pg.load(runs["nested"]).act_batch(rows)
    columns = {name: value.tolist() for name, value in reversed(by_name(*rows).items())}
    table, model = pd.DataFrame({"id": ["a", "b"]} | columns), served(runs["nested"])
    for given in (columns, table, table.to_dict("records")):
        found = model.predict(given)
        np.testing.assert_equal((found["action.0"], found["action.1"]), (choices, push))
    mlflow_model.save(newest(runs["nested"].run_dir), None, [], Path("model"))
    signed = mlflow.pyfunc.load_model("model")
    for given in (by_name(*rows), columns, table, table.to_dict("records")):
        np.testing.assert_equal(signed.predict(given)["action.1"], push)
    for given, message in [
        (table.drop(columns="memory"), "lacks memory"),
        (columns | {"memory": [[0, 0], [0, np.nan]]}, "memory holds a NaN"),
        (columns | {"observation.gear": [1]}, "1 of observation.gear"),
        (columns | {"observation.speed": [[1, 2], [3]]}, "same shape in every row"),
    ]:
        with pytest.raises(dist_pg.InputError, match=message):
            model.predict(given)


FORMS = [
    {"inputs": [[0.6, 0.8, 4]]},
    {"inputs": {"observation": [[0.6, 0.8, 4]]}},
    {"instances": [[0.6, 0.8, 4]]},
    {"instances": [{"observation": [0.6, 0.8, 4]}]},
]
REFUSED_FORMS = [
    ({"dataframe_records": [{"x": 0.6, "y": 0.8, "w": 4}]}, "missing inputs"),
    ({"dataframe_records": [{"observation": x} for x in (0.6, 0.8, 4)]}, "batch of shape"),
    ({"instances": [{"x": 0.6, "y": 0.8, "w": 4}]}, "missing inputs"),
    ({"inputs": [[0.6, None, 4]]}, "NaN"),
    ({"inputs": [[0.6], [0.8], [4]]}, "batch of shape"),
]


@pytest.mark.slow
def test_mlflows_server_takes_each_of_its_json_forms(runs):
    port, model = free_port(), f"{runs['plain'].run_dir}/artifacts/model"
    arguments = ["models", "serve", "-m", model, "--env-manager", "local", "--port", str(port)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *arguments],
        env=os.environ | {"PATH": path},
        start_new_session=True,
    )

    def post(form):
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations",
            json.dumps(form).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)["predictions"]

    try:
        wait_until(lambda: fetch(f"http://127.0.0.1:{port}/ping"))
        action = dist_pg.load(runs["plain"]).act([0.6, 0.8, 4])
        for form in FORMS:
            np.testing.assert_allclose(post(form), [action], atol=1e-6, err_msg=str(form))
        for form, message in REFUSED_FORMS:
            with pytest.raises(urllib.error.HTTPError) as refusal:
                post(form)
            assert refusal.value.code == 400 and message in refusal.value.read().decode()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.slow
def test_the_onnx_file_fails_on_what_act_refuses_or_gives_no_action(runs):
    checkpoint, file = newest(runs["nested"].run_dir), Path("policy.onnx")
    onnx_export.write(ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces), file)

    def run(model, inputs):
        typed = {n: x.astype("int64" if "gear" in n else "float32") for n, x in inputs.items()}
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, typed)

    strict, lenient = onnx.load(file), onnx.load(file)
    # As in a runtime that does not check its indices.
    [guard] = [each for each in lenient.graph.initializer if each.name == GUARD]
    guard.CopyFrom(onnx.numpy_helper.from_array(np.ones(2, bool), GUARD))
    del lenient.graph.value_info[:]

    choices, push = dist_pg.load(runs["nested"]).act(GOOD)
    found = run(strict, by_name(GOOD))
    np.testing.assert_allclose([*found[0][0], *found[1][0]], [*choices, *push], atol=1e-5)
    forgetful = by_name(GOOD, GOOD) | {"memory": np.array([[0, 0], [0, np.nan]])}
    for inputs in [forgetful, *(by_name(GOOD, GOOD | {key: value}) for key, value in BAD)]:
        with pytest.raises(Exception, match="an input holds a NaN"):
            run(strict, inputs)
        found = run(lenient, inputs)
        assert list(found[0][0]) == list(choices) and (found[0][1] < -1e18).all()
        assert np.isnan(found[1][:, 0]).tolist() == [False, True]
