"""What a release offered keeps working, and what it stored opens and acts the same."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import dist_pg
from dist_pg.config import Config, changes, migration
from tests.release import record_release as recorded
from tests.support import SAMPLES, flags, metrics, newest, toy, train

RELEASES = sorted(SAMPLES.glob("release-*"))
STORED_RUNS = sorted(manifest.parent for manifest in SAMPLES.glob("release-*/*/run.json"))


def named(path):
    return str(path.relative_to(SAMPLES))


@pytest.fixture(params=RELEASES, ids=named)
def interface(request):
    return json.loads((request.param / "interface.json").read_text())


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_same(found, wanted, tolerance=1e-5):
    np.testing.assert_allclose(tree_leaves(found), tree_leaves(wanted), tolerance, tolerance)


def test_the_public_names_are_there_and_take_the_same_arguments(interface):
    assert set(interface["names"]) <= set(dist_pg.__all__)
    assert all(getattr(dist_pg, name) for name in dist_pg.__all__)
    members = recorded.members()
    for name, released in interface.get("members", {}).items():
        assert set(released) <= set(members[name]), name
    today = recorded.signatures(dist_pg.load(RELEASES[0] / "gaussian"))
    for name, released in interface["signatures"].items():
        assert [each for each in today[name] if each in released] == released, name
        added = [each for each in today[name] if each not in released]
        assert all(kind == "KEYWORD_ONLY" and default != "required" for _, kind, default in added)


def test_each_command_keeps_its_flags_and_needs_no_new_one(interface):
    commands = recorded.flags_by_command()
    for name, released in interface["flags"].items():
        today = commands[name]
        assert {flag: today.get(flag) for flag in released} == released, name
        assert not [flag for flag in today.keys() - released.keys() if today[flag]["required"]]


def test_every_setting_is_still_taken_by_its_name(interface, command):
    dotted = {}
    for name, value in interface["settings"].items():
        is_group = isinstance(value, dict) and value
        dotted |= (
            {f"{name}.{key}": item for key, item in value.items()} if is_group else {name: value}
        )
    typed = {name: json.dumps(value) for name, value in dotted.items() if name != "env"}
    today = command("config", toy("Ragged"), *flags(typed), "--json").json
    for name in dotted.keys() - {"version"}:
        group, _, key = name.rpartition(".")
        assert (today[group] if group else today)[key] == dotted[name], name


def test_results_and_metrics_keep_their_fields(interface, command):
    result = train("Ragged", steps=64, env_kwargs={"continuous": True})
    assert all(hasattr(result, name) for name in interface["result"])
    assert set(interface["metrics"]) <= metrics(result.run_dir)[-1].keys()
    for name, fields in (("evaluate", "evaluation"), ("status", "status")):
        assert set(interface[fields]) <= command(name, result.run_dir, "--json").json.keys()


@pytest.mark.parametrize("run", STORED_RUNS, ids=named)
def test_a_stored_policy_gives_the_same_actions_and_values(run):
    wanted = expected(run)
    assert_same(recorded.behaviour(run, wanted["observations"]), wanted["stored"])


# Hopper is left out, since its physics changes with MuJoCo's release and with rounding.
@pytest.mark.parametrize("run", [run for run in STORED_RUNS if run.name != "hopper"], ids=named)
def test_a_stored_run_resumes_to_the_policy_that_its_release_reached(run, command):
    wanted = expected(run)
    shutil.copytree(run, "run")
    assert command("resume", "run", "--steps", recorded.RESUMED_STEPS).status == 0
    assert_same(recorded.behaviour("run", wanted["observations"]), wanted["resumed"], 1e-3)
    with pytest.raises(AssertionError):
        assert_same(wanted["stored"], wanted["resumed"], 1e-3)


@pytest.mark.parametrize("folder", STORED_RUNS, ids=named)
def test_a_stored_config_file_gives_the_settings_of_its_run(folder):
    again = dist_pg.train(folder / "config.yaml", steps=1, tracking_uri="none")
    stored = newest(folder)
    assert newest(again.run_dir).config.resolved() == stored.config.resolved() | {"steps": 1}
    shapes = [
        {key: torch.Size(tensor.shape) for key, tensor in run.state.tensors.items()}
        for run in (stored, newest(again.run_dir))
    ]
    assert shapes[0].items() <= shapes[1].items()


@pytest.mark.parametrize("release", RELEASES, ids=named)
def test_a_stored_mlflow_model_loads_where_todays_package_is_installed(release):
    wanted = expected(release / "model")
    script = (
        "import sys, mlflow, numpy\n"
        "model = mlflow.pyfunc.load_model(sys.argv[1])\n"
        f"print(model.predict(numpy.array({wanted['observations']})).tolist())"
    )
    model = shutil.copytree(release / "model", "model")
    done = subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same(json.loads(done.stdout), [step["action"] for step in wanted["stored"]])


@pytest.mark.parametrize("version", range(1, migration.VERSION))
def test_every_setting_has_its_value_under_each_earlier_version(version):
    """A new setting needs the value that keeps a stored run's behaviour, whatever its default."""
    named = set(changes.named_in(migration.values_in_version(version)))
    assert named == {name for name, _ in Config.settings()} - {"version", "env"}


def test_a_stored_run_gets_the_old_value_and_a_new_run_the_default():
    assert newest(RELEASES[0] / "own-network").config.learner.soap_layers == "mlp"
    assert newest(train("Ragged", steps=64).run_dir).config.learner.soap_layers == "all"


def test_a_run_with_a_key_is_picked_up_with_its_own_settings_and_not_todays(mlflow_url):
    settings = {"tracking_uri": mlflow_url, "run.key": "from an earlier release"}
    first = train("Ragged", steps=64, version=1, **settings)
    again = train("Ragged", steps=128, **settings)
    assert (again.run_id, newest(again.run_dir).config.learner.soap_layers) == (first.run_id, "mlp")
