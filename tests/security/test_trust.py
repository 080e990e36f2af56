"""Files whose author has chosen what they name. Each would make the file `marker`."""

import dataclasses
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import dist_pg
from dist_pg import InputError
from dist_pg.storage import checkpoints, plain_data
from dist_pg.storage.run_folder import RunFolder
from tests.support import NO_EPILOGUE, SMALL, flags, learn, newest

SAVE = {"obj": 0, "f": "marker"}
AS_ENV = {"env": "torch:save", "env_kwargs": SAVE}
AS_NETWORK = {"policy.network": "torch:save", "policy.network_kwargs": {"f": "marker"}}
OWN = "from gymnasium.envs.classic_control import CartPoleEnv\nclass Own(CartPoleEnv): pass\n"
TELLING = f"{OWN}open('marker', 'w').close()\n"


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory):
    return learn("CartPole-v1", steps=64, out=tmp_path_factory.mktemp("plain") / "run").run_dir


@pytest.fixture(autouse=True)
def new_account(monkeypatch, tmp_path_factory):
    def change():
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))

    change()
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield change
    for name in ("mine", "theirs", "gift", "gift.theirs"):
        sys.modules.pop(name, None)


@pytest.fixture
def forged(plain_run):
    def make(settings, folder="foreign", manifest=(), **changes):
        folder = RunFolder(shutil.copytree(plain_run, Path(folder)))
        checkpoint = checkpoints.read_newest(folder)
        config = checkpoint.config.changed(**settings)
        checkpoints.save(dataclasses.replace(checkpoint, config=config, **changes), folder)
        folder.write_config(config)
        folder.write_manifest(folder.read_manifest().model_copy(update=dict(manifest)))
        return folder.path

    return make


def assert_refused(done, *shown):
    assert (done.status, done.err.count("\n"), Path("marker").exists()) == (2, 1, False), done.err
    assert all(text in done.err for text in ("--trust", *shown)), done.err


@pytest.mark.parametrize(
    ("settings", "commands"),
    [
        (AS_ENV, "evaluate collect record resume"),
        (AS_NETWORK, "evaluate collect record resume export"),
        ({"wrappers": [{"torch:save": {"f": "marker"}}]}, "evaluate resume"),
        ({"wrappers": [{"torch.save": {"f": "marker"}}]}, "evaluate"),
        ({"callbacks": ["torch:save"]}, "resume"),
        ({"estimator": "torch:save"}, "resume"),
        ({"learner.schedule": "torch:save"}, "resume"),
        ({"learner.extra_loss": "torch:save"}, "resume"),
        ({"learner.extra_loss": "torch.save"}, "resume"),
        ({"cluster.pip": ["torch.save"]}, "resume"),
    ],
)
def test_no_command_calls_what_only_the_file_names(forged, command, settings, commands):
    run = forged(settings)
    for name in commands.split():
        assert_refused(command(name, run), "torch")
    assert_refused(command("train", run / "config.yaml"), "torch")


def test_the_evaluations_arguments_do_not_hide_those_of_training(forged, command):
    run = forged(AS_ENV | {"evaluation.env_kwargs": {"f": "harmless"}})
    assert_refused(command("collect", run), '"marker"', '"harmless"')


@pytest.mark.parametrize("name", ["check", "compare", "ui"])
def test_a_command_that_may_ask_for_trust_takes_it(command, name):
    assert "--trust" in command(name, "--help").out


def test_nor_does_loading_or_starting_from_it(forged, command):
    run = forged(AS_NETWORK)
    with pytest.raises(InputError, match=r'"torch:save" with \{"f": "marker"\}'):
        dist_pg.load(run)
    assert_refused(command("train", "CartPole-v1", f"--set=init_from={run}"))


def test_a_policy_among_the_callbacks_data_counts_too(forged, command, plain_run):
    state = plain_data.encode({"league": [(dist_pg.load(plain_run),)]}, "state")
    [policy] = plain_data.policies_in(state)
    policy |= {"network": "torch:save", "network_kwargs": {"f": "marker"}}
    run = forged({}, callback_data=checkpoints.CallbackData(state))
    assert_refused(command("resume", run, "--steps=128"), "torch:save")


def test_no_variable_is_set_or_read(forged, command):
    run = forged({"cluster.env_vars": {"LD_PRELOAD": "x.so"}, "env_kwargs.a": "${env:HOME}"})
    assert_refused(command("evaluate", run), "LD_PRELOAD=x.so", 'read the variable "HOME"')
    assert "LD_PRELOAD" not in os.environ


def test_no_login_goes_to_a_server_that_only_the_file_names(forged, command, proxy):
    asked = []
    proxy.fault = asked.append
    run = forged({}, manifest={"tracking_uri": proxy.url})
    assert_refused(command("resume", run), proxy.url)
    assert asked == []


@pytest.mark.parametrize(
    "name", ["mine:save", "mine:torch.save", "mine.torch:save", "mine:torch:save", "__main__:save"]
)
def test_what_the_users_module_only_imports_is_not_theirs(forged, command, monkeypatch, name):
    Path("mine.py").write_text("import torch\nfrom torch import save\n")
    monkeypatch.setattr(sys.modules["__main__"], "save", sys.modules["torch"].save, raising=False)
    assert_refused(command("evaluate", forged(AS_ENV | {"env": name})))


def test_a_folder_here_does_not_vouch_for_the_installed_package_of_its_name(forged, command):
    Path("torch").mkdir()
    assert_refused(command("evaluate", forged(AS_ENV)))


def test_code_that_came_with_the_run_is_not_the_users(forged, command, monkeypatch):
    beside = forged({"env": "theirs:Own"}, "gift/one", {"module_folders": ["gift"]})
    dotted, inside = forged({"env": "gift.theirs:Own"}, "gift/two"), forged({"env": "theirs:Own"})
    for folder in (Path("gift"), inside):
        (folder / "theirs.py").write_text(TELLING)
    assert_refused(command("evaluate", beside), "import from")
    assert_refused(command("evaluate", dotted))
    monkeypatch.chdir(inside)
    assert_refused(command("evaluate", "."))


def test_a_folder_that_is_not_needed_is_not_imported_from(forged):
    Path("gift").mkdir()
    dist_pg.evaluate(forged({}, manifest={"module_folders": [str(Path("gift").resolve())]}), 1)
    assert not any("gift" in each for each in sys.path)


@pytest.mark.parametrize("name", ["this:CartPole-v1", "gymnasium:make", "gymnasium.envs:A-v0"])
def test_an_id_does_not_excuse_any_import(forged, command, name):
    assert_refused(command("evaluate", forged({"env": name})), name)


@pytest.mark.parametrize(
    "settings",
    [
        {"env_kwargs.max_episode_steps": 5},
        {"env": "ale_py:CartPole-v1"},
        {
            "wrappers": [
                "RecordEpisodeStatistics",
                {"gymnasium.wrappers:ClipReward": {"max_reward": 2}},
            ]
        },
        {"env": "mine:Own"},
    ],
)
def test_what_is_registered_or_the_users_own_needs_no_flag(forged, settings):
    Path("mine.py").write_text(OWN)
    assert dist_pg.evaluate(forged(settings), 1).return_mean > 0


def test_trust_is_given_once_and_for_those_arguments_alone(forged, command, new_account):
    settings = {"env": "gymnasium.envs.classic_control:CartPoleEnv"}
    run = forged(settings)
    assert command("evaluate", run, "--episodes=1", "--trust").status == 0
    assert command("evaluate", run, "--episodes=1").status == 0
    assert_refused(command("evaluate", forged(settings | {"env_kwargs.any": 1}, "other")))
    new_account()
    assert_refused(command("evaluate", run))
    assert dist_pg.evaluate(run, 1, trust=True).episodes == 1


def test_what_this_account_has_trained_with_counts_anywhere(monkeypatch, command, new_account):
    Path("mine.py").write_text(OWN)
    run = learn("mine:Own", steps=64).run_dir
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert dist_pg.evaluate(run, 1).episodes == 1
    new_account()
    assert_refused(command("evaluate", run), "mine:Own")


def test_what_the_user_names_on_resume_replaces_the_files(forged):
    run = forged({"callbacks": ["torch:save"]})
    assert dist_pg.resume(run, steps=128, callbacks=["builtins:id"]).env_steps == 128


def test_a_dataset_is_held_to_the_same(plain_run, command):
    command("collect", plain_run, "--episodes=2", "--out=data")
    metadata = json.loads((file := Path("data/data/metadata.json")).read_text())
    metadata["dist_pg"] |= AS_ENV
    file.write_text(json.dumps(metadata))
    assert_refused(command("imitate", "data"), "torch:save")
    assert (
        command("imitate", "data", "--env=CartPole-v1", "--epochs=1", "--tracking-uri=none").status
        == 0
    )


def test_so_is_a_sweep(plain_run, command):
    trial = newest(plain_run).config.changed(**AS_ENV).stored()
    plan = {"tracking_uri": "none", "module_folders": [], "run_id": None, "trials": [trial]}
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text(json.dumps(plan))
    assert_refused(command("resume", "sweep"), "torch:save")


def test_so_is_a_run_that_has_taken_the_users_key(command):
    same = ["train", "CartPole-v1", *flags(SMALL | NO_EPILOGUE | {"run.key": "k"}), "--json"]
    folder = RunFolder(Path(command(*same, "--steps=64").json["run_dir"]))
    checkpoint = checkpoints.read_newest(folder)
    config = checkpoint.config.changed(wrappers=[{"torch:save": {"f": "marker"}}])
    checkpoints.save(dataclasses.replace(checkpoint, config=config), folder)
    done = command(*same, "--steps=128")
    assert (done.status, "--trust" in done.err, Path("marker").exists()) == (2, True, False)
