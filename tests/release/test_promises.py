"""What a release offered keeps working, and what it stored opens and acts the same."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import dist_pg
from dist_pg.config import Config, yaml_text
from dist_pg.config.settings import dotted
from dist_pg.config.top_level import VERSION
from dist_pg.migration.stored_settings import REMOVED
from dist_pg.storage import checkpoints
from tests.release import record_release as recorded
from tests.support import SAMPLES, flags, metrics, newest, toy, train

INTERFACES = sorted(SAMPLES.glob("release-*/interface.json"))
STORED_RUNS = sorted(manifest.parent for manifest in SAMPLES.glob("release-*/*/run.json"))


def named(path):
    return str(path.relative_to(SAMPLES))


@pytest.fixture(params=INTERFACES, ids=named)
def interface(request):
    return json.loads(request.param.read_text())


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def leaves(tree):
    if isinstance(tree, dict):
        return leaves([tree[key] for key in sorted(tree)])
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, list) else [tree]


def assert_same(found, wanted, tolerance=1e-5):
    np.testing.assert_allclose(leaves(found), leaves(wanted), tolerance, tolerance)


def test_the_public_names_are_there_and_take_the_same_arguments(interface):
    assert set(interface["names"]) <= set(dist_pg.__all__)
    assert all(getattr(dist_pg, name) for name in dist_pg.__all__)
    members = recorded.members()
    for name, released in interface.get("members", {}).items():
        assert set(released) <= set(members[name]), name
    today = recorded.signatures(dist_pg.load(STORED_RUNS[0]))
    for name, released in interface["signatures"].items():
        # The changelog has this one. For a policy that is not served by sampling, None is True.
        released = [[*x[:2], None] if x[0] == "deterministic" else x for x in released]
        assert [each for each in today[name] if each in released] == released, name
        added = [each for each in today[name] if each not in released]
        assert all(kind == "KEYWORD_ONLY" and default != "required" for _, kind, default in added)


def test_each_command_keeps_its_flags_and_needs_no_new_one(interface):
    commands = recorded.flags_by_command()
    for name, released in interface["flags"].items():
        today = commands[name]
        assert {flag: today.get(flag) for flag in released} == released, name
        assert not [flag for flag in today.keys() - released.keys() if today[flag]["required"]]


def test_every_setting_is_still_taken_by_its_name_or_refused_with_what_holds_now(
    interface, command
):
    def config(settings):
        typed = {name: json.dumps(value) for name, value in settings.items()}
        return command("config", toy("Ragged"), *flags(typed), "--json")

    released = dotted(interface["settings"])
    kept = {name: released[name] for name in released.keys() - {*REMOVED, "version", "env"}}
    today = dotted(config(kept).json)
    for name, value in kept.items():
        assert today[name] == ("auto" if (name, value) == ("max_lag", None) else value), name
    for name in released.keys() & REMOVED.keys():
        refused = config({name: released[name]})
        assert (refused.status, REMOVED[name] in refused.err) == (2, True)


def test_results_and_metrics_keep_their_fields(interface, command):
    result = train("Ragged", steps=64, env_kwargs={"continuous": True})
    assert all(hasattr(result, name) for name in interface["result"])
    assert set(interface["metrics"]) <= set().union(*metrics(result.run_dir))
    for name, fields in (("evaluate", "evaluation"), ("status", "status")):
        assert set(interface[fields]) <= command(name, result.run_dir, "--json").json.keys()


@pytest.mark.parametrize("run", STORED_RUNS, ids=named)
def test_a_stored_policy_gives_the_same_actions_and_values(run):
    wanted = expected(run)
    assert_same(recorded.behaviour(run, wanted["observations"]), wanted["stored"])


@pytest.mark.parametrize("run", [run for run in STORED_RUNS if run.name == "league"], ids=named)
def test_the_policies_that_a_callback_stored_give_the_same_actions(run):
    wanted = expected(run)
    found = recorded.leagues_actions(shutil.copytree(run, "run"), wanted["observations"])
    assert_same(found, wanted["league"])


@pytest.mark.parametrize("run", STORED_RUNS, ids=named)
def test_a_stored_run_opens_whole(run):
    """A resume with nothing left to do saves all that it has taken in."""
    [file] = run.glob("checkpoints/*")
    stored = safetensors.torch.load_file(file)
    before = newest(run)
    after = newest(dist_pg.resume(shutil.copytree(run, "run")).run_dir)
    assert (after.state.env_steps, after.state.version) == (recorded.STEPS, 22)
    assert (after.totals, after.callback_data) == (before.totals, before.callback_data)
    if (updates := stored.pop("search.informative_updates", None)) is not None:
        assert (before.state.part("exploration").get("need", 0) < 0) == (updates >= 20)
    for name, tensor in stored.items():
        if ".normalizer." not in name:  # The moments of an image may start from its bounds.
            kind = name.split(".")[1:3]
            alike = [x for key, x in after.state.tensors.items() if key.split(".")[1:3] == kind]
            assert any(torch.equal(tensor, other) for other in alike), name
    for name, tensor in before.state.part("networks").items():
        assert torch.equal(after.state.part("networks")[name], tensor), name


@pytest.mark.parametrize("run", STORED_RUNS, ids=named)
def test_a_stored_run_resumes_from_its_policy_and_learns_on(run, command):
    wanted, copy = expected(run), shutil.copytree(run, "run")
    done = command("resume", copy, "--steps", recorded.STEPS + 64, "--set=lr=0", "--json")
    assert done.status == 0 and done.json["updates"] == 23, done.err
    assert ("are dropped" in done.err) == (run.parent.name in ("release-1", "release-2"))
    # At that rate only the normalizers move, or a natural gradient's step of bounded KL.
    found = recorded.behaviour(copy, wanted["observations"])
    if run.name != "masked":
        assert_same(*([x["action"] for x in each] for each in (found, wanted["stored"])), 0.1)

    before = newest(copy).state.part("networks.actor.mlp")
    done = command("resume", copy, "--steps", 2 * recorded.STEPS, "--set=lr=1e-4", "--json")
    assert (done.status, done.json["updates"], "dropped" in done.err) == (0, 44, False)
    for name, tensor in newest(copy).state.part("networks.actor.mlp").items():
        assert tensor.isfinite().all() and not torch.equal(tensor, before[name]), name
    assert metrics(copy)[: len(metrics(run))] == metrics(run)
    assert all(torch.isfinite(torch.tensor(list(metrics(copy)[-1].values()))))


@pytest.mark.parametrize("run", STORED_RUNS, ids=named)
def test_a_stored_config_file_trains_with_what_its_user_gave(run):
    again = newest(dist_pg.train(run / "config.yaml", steps=1, tracking_uri="none").run_dir).config
    wanted = dotted(yaml_text.read(run / "config.yaml"))
    assert (again.policy.hidden, again.sampling.fresh_steps) == ([4, 3], 64)
    for name in wanted.keys() & Config.settings().keys() - {"version", "steps", "max_lag"}:
        assert name in again.on_auto or again.by_name()[name] == wanted[name], name
    assert "lr" not in again.on_auto


@pytest.mark.parametrize("model", sorted(SAMPLES.glob("release-*/model")), ids=named)
def test_a_stored_mlflow_model_loads_where_todays_package_is_installed(model):
    wanted = expected(model)
    script = (
        "import sys, mlflow, numpy\n"
        "model = mlflow.pyfunc.load_model(sys.argv[1])\n"
        f"print(model.predict(numpy.array({wanted['observations']})).tolist())"
    )
    copy = shutil.copytree(model, "model")
    done = subprocess.run([sys.executable, "-c", script, copy], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_same(json.loads(done.stdout), [step["action"] for step in wanted["stored"]])


def test_there_is_a_sample_of_each_format_up_to_todays():
    versions = {yaml_text.read(run / "config.yaml")["version"] for run in STORED_RUNS}
    assert versions == set(range(1, VERSION + 1))
    formats = set()
    for file in SAMPLES.glob("release-*/*/checkpoints/*"):
        with safetensors.safe_open(file, "pt") as opened:
            formats.add(int(opened.metadata()["format"]))
    assert formats == set(range(1, checkpoints.FORMAT + 1))


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("release-*/casts/*.safetensors")), ids=named)
def test_a_league_a_frozen_policy_and_a_teacher_act_the_same(file):
    wanted, found = expected(file.parent)[file.stem], recorded.outputs_of_all_actors(file)
    assert found.keys() == wanted.keys() and len(wanted) > 2
    assert_same(found, wanted)
