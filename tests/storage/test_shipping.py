"""The loaded, the MLflow and the ONNX policy."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import dist_pg
from dist_pg.spaces import Spaces
from dist_pg.tracking import store
from tests.servers import free_port
from tests.support import ROOT, learn, train

NESTED = Spaces(
    Dict(picture=Box(0, 255, (16, 16, 2), np.uint8), gear=Discrete(3, start=1), v=Box(-9, 9, (2,))),
    Tuple([MultiDiscrete([2, 3], start=[4, -1]), Box(0, 5, (2, 1)), Box(0, 9, (1,), np.int32)]),
)
# As on a server that has neither Ray nor dist_pg: only the copy inside the model can be imported.
ELSEWHERE = """
import json, sys
sys.modules["ray"] = None
sys.path = [folder for folder in sys.path if folder != sys.argv[1]]
import mlflow, numpy as np, onnxruntime

answers = []
for run_id, file, steps in json.load(sys.stdin):
    model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    session = onnxruntime.InferenceSession(file)
    types = {i.name: "int64" if "int64" in i.type else "float32" for i in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]

    def by_onnx(given):
        typed = {name: np.asarray(value, types[name]) for name, value in given.items()}
        return dict(zip(names, session.run(None, typed)))

    def by_mlflow(given):
        if len(given) > 1:
            return model.predict(given)
        return {"action": model.predict(given["observation"])}

    for policy in (by_mlflow, by_onnx):
        memory, actions = {"memory": np.zeros((1, 4))} if "memory" in types else {}, []
        for step in steps:
            found = policy({name: np.array([value]) for name, value in step.items()} | memory)
            memory = {"memory": found.pop("next_memory")} if memory else {}
            actions.append({name: value[0].tolist() for name, value in found.items()})
        answers.append(actions)
assert "code.zip" in sys.modules["dist_pg"].__file__
print(json.dumps(answers))
"""


@pytest.mark.slow
def test_all_three_give_the_same_actions_with_no_ray_and_the_registry_takes_it(command, mlflow_url):
    cases = [
        ("Pendulum-v1", {"policy.activation": "silu", "policy.critic_hidden": [3]}),
        ("AnySpaces", {"env_kwargs": {"spaces": NESTED.to_json()}, "policy.memory": 4}),
    ]
    requests, expected = [], []
    for name, settings in cases:
        settings |= {"run.log_model": True, "tracking_uri": mlflow_url}
        result = train(name, steps=192, lr=0.002, **settings)
        policy = dist_pg.load(result.run_dir)
        spaces = policy._spaces
        spaces.observation.seed(0)
        seen = [spaces.observation.sample() for _ in range(6)]

        def by_name(leaves, value):
            return {leaf.name: np.asarray(leaf.pick(value)).tolist() for leaf in leaves}

        file = command("export", result.run_dir, "--json").json["path"]
        requests.append(
            [result.run_id, file, [by_name(spaces.observations.leaves, o) for o in seen]]
        )
        expected += [[by_name(spaces.actions.leaves, policy.act(o)) for o in seen]] * 2

    done = subprocess.run(
        [sys.executable, "-c", ELSEWHERE, ROOT],
        input=json.dumps(requests),
        env=os.environ | {"MLFLOW_TRACKING_URI": mlflow_url},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for found, wanted in zip(json.loads(done.stdout), expected, strict=True):
        assert len({json.dumps(action) for action in wanted}) > 1
        for action, right in zip(found, wanted, strict=True):
            assert action.keys() == right.keys()
            for name in right:
                np.testing.assert_allclose(action[name], right[name], rtol=0, atol=1e-5)

    client = store.connect(mlflow_url)
    client.create_registered_model("mine")
    assert (
        client.create_model_version("mine", f"runs:/{result.run_id}/model", result.run_id).status
        == "READY"
    )
    assert [file.path for file in client.list_artifacts(result.run_id, "plots")] == [
        "plots/weights.png"
    ]
    assert not list(Path(result.run_dir).rglob("*.pkl"))


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["elu", "relu"])
def test_an_export_has_the_runs_activation(command, activation):
    run = learn("Pendulum-v1", steps=128, lr=0.01, policy={"activation": activation})
    session = onnxruntime.InferenceSession(command("export", run.run_dir, "--json").json["path"])
    seen = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    [found] = session.run(None, {"observation": seen})
    np.testing.assert_allclose(found, dist_pg.load(run).act_batch(seen), atol=1e-5)


def test_export_never_overwrites_and_names_a_missing_extra(command, monkeypatch):
    run = learn("Counting", steps=64).run_dir
    Path("mine.onnx").write_text("mine")
    assert command("export", run, "--out", "mine.onnx").status == 2
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install '.[onnx]'" in command("export", run).err


@pytest.mark.slow
def test_the_how_to_pages_commands_end_in_a_served_policy():
    page = (ROOT / "docs/own-environment.md").read_text()
    Path("reach.py").write_text(re.search("```python\n(.*?)```", page, re.S)[1])
    script = "".join(re.findall("```sh\n(.*?)```", page, re.S)).replace("5001", str(free_port()))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with Path("output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            env=os.environ | {"PATH": path},
            stdout=output,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    [action] = json.loads(re.search(r'\{"predictions".*\}', Path("output").read_text())[0])[
        "predictions"
    ]
    assert action == pytest.approx(dist_pg.load("runs/reach").act([0.9, -0.9]), abs=1e-5)
    assert action[0] < -0.05 < 0.05 < action[1]  # toward the origin
    assert Path("reach.onnx").exists()
    assert list(Path("runs/mlflow-artifacts").rglob("*.mp4"))
