import re
from pathlib import Path

import pytest
import torch

import dist_pg
from dist_pg import config
from dist_pg.config import yaml_text
from dist_pg.distributed.embedded import EmbeddedRay
from dist_pg.planning import targets
from dist_pg.progress import advice
from tests.support import NO_EPILOGUE, SMALL, flags, learn, toy

QUICK = ["--tracking-uri", "none", *flags(SMALL | NO_EPILOGUE)]


def test_train_prints_one_json_object_whatever_the_environment_prints(command):
    done = command("train", toy("Chatty"), "--steps", 100, "--out", "a", "--json", *QUICK)
    assert done.status == 0
    assert done.json == {
        "run_id": None,
        "run_dir": str(Path("a").resolve()),
        "status": "FINISHED",
        "env_steps": 128,
        "updates": 2,
        "return_mean": 5,
        "steps_per_s": done.json["steps_per_s"],
        "lag_mean": 0.25,
        "ess_mean": pytest.approx(1, abs=0.01),
        "worker_restarts": 0,
        "device": "cpu",
        "evaluation_return": None,
        "random_return": None,
        "diagnosis": None,
    }
    assert done.json["steps_per_s"] > 0
    assert "a banner from C" in done.err


def test_an_endless_task_has_no_return_and_its_evaluation_ends(command):
    limit = flags({"sampling.episode_limit": 30})
    trained = command(
        "train", toy("Endless"), "--steps", 64, "--out", "a", "--json", *QUICK, *limit
    )
    assert trained.json["return_mean"] is None
    done = command("evaluate", "a", "--episodes", 2, "--json")
    assert done.json == {
        "episodes": 2,
        "return_mean": 30,
        "return_std": 0,
        "length_mean": 30,
        "cut_episodes": 2,
        "return_interval": [30, 30],
    } | dict.fromkeys(["baseline_return_mean", "lead_mean", "lead_interval"])
    assert "sampling.episode_limit" in done.err


def test_config_prints_a_file_that_resolves_to_itself(command):
    printed = command("config", "Hopper-v5", "--steps", "2M", "--set", "weight_cap=inf").out
    assert yaml_text.parse(printed, source="")["steps"] == 2_000_000
    Path("again.yaml").write_text(printed)
    assert command("config", "again.yaml").out == printed
    assert command("config", "again.yaml", "--json").json["weight_cap"] == "inf"


def test_config_finds_the_run_to_start_from_in_the_given_store(command, mlflow_url):
    source = learn("CartPole-v1", steps=64, tracking_uri=mlflow_url, **{"policy.hidden": [7]})
    options = ["--set", f"init_from='{source.run_id}'", "--tracking-uri", mlflow_url, "--json"]
    assert command("config", "CartPole-v1", *options).json["policy"]["hidden"] == [7]


def test_the_version_is_that_of_the_package(command):
    done = command("--version")
    assert (done.status, done.out, done.err) == (0, f"dist-pg {dist_pg.__version__}\n", "")
    assert re.fullmatch(r"\d+\.\d+\.\d+", dist_pg.__version__)


def test_help_lists_every_setting(command):
    shown = command("train", "--help").out
    assert all(f" {name}=" in shown for name in config.Config.settings())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train HalfCheeta-v5", "Did you mean 'HalfCheetah-v5'?"),
        ("train halfcheetah-v5", "Did you mean 'HalfCheetah-v5'?"),
        ("train HalfCheetah", "Did you mean 'HalfCheetah-v5'?"),
        ("train nowhere:Thing-v0", "Cannot import 'nowhere'"),
        ("train missing.yaml", "Cannot read missing.yaml"),
        pytest.param(
            "train minigrid:MiniGrid-Empty-5x5-v0",
            "observation.mission is a MissionSpace",
            marks=pytest.mark.slow,
        ),
        ("train Hopper-v5 --set wrappers=[FrameStack]", "Did you mean 'FrameStackObservation'?"),
        (
            "train Hopper-v5 --set policy.network=torch.nn:Linear",
            "policy.network torch.nn:Linear fails",
        ),
        ("train Hopper-v5 --set learner.window=10000", "The replay would need 6.88 GB"),
        ("sweep Hopper-v5 --search gama=[1]", "Did you mean 'gamma'?"),
        ("sweep Hopper-v5 --search lr=1", "takes a list"),
        ("sweep Hopper-v5 --seeds 99999", "the limit is 10,000"),
        ("train Hopper-v5 --set env_kwargs.speed=1", "unexpected keyword argument 'speed'"),
        ("train Hopper-v5 --set gama=0.5", "Did you mean 'gamma'?"),
        ("train Hopper-v5 --set gamma", "KEY=VALUE"),
        ("train Hopper-v5 --set seed=1 --seed 2", "given twice"),
        ("train Hopper-v5 --steps 0", "steps should be greater than or equal to 1"),
        ("train Hopper-v5 --workers -1", "workers should be greater than or equal to 0"),
        ("train Hopper-v5 --device cuda", "finds no GPU"),
        ("train Hopper-v5 --tracking-uri ./mlruns", "sqlite:///FILE"),
        ("config Hoper-v5", "Did you mean 'Hopper-v5'?"),
        ("resume nothing", "neither a run's folder nor an MLflow run id"),
        (f"evaluate {'a' * 32}", "No MLflow store"),
        ("ui", "No runs in"),
    ],
)
def test_bad_input_gets_status_2_and_one_line_before_anything_starts(
    command, monkeypatch, tmp_path, arguments, message
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delattr(EmbeddedRay, "address")
    done = command(*arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err
    assert not list(tmp_path.iterdir())


def test_a_dashboards_url_in_ray_address_is_refused_before_the_folder_is_made(command, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")
    done = command("train", "CartPole-v1", "--out", "a")
    assert (done.status, Path("a").exists()) == (2, False)
    assert "dist-pg submit" in done.err


def test_an_existing_out_is_never_overwritten(command):
    learn("Counting", steps=64, out="run")
    Path("file").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for out in ("run", "file", ".", "file/inside"):
        assert command("train", toy("Counting"), "--out", out, *QUICK).status == 2
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_resume_refuses_a_total_that_is_already_passed(command):
    learn("Counting", steps=128, out="run")
    done = command("resume", "run", "--steps", 100)
    assert done.status == 2
    assert "total" in done.err


def test_a_run_refuses_an_environment_whose_spaces_have_changed(command, monkeypatch):
    learn("Counting", steps=64, out="run")
    from tests import toys

    monkeypatch.setattr(toys.Counting, "action_space", toys.Discrete(5))
    for name in ("evaluate", "resume"):
        done = command(name, "run")
        assert done.status == 2
        assert "is Discrete(5), but that of the run is Discrete(2)" in done.err


def test_too_many_workers_for_the_fresh_steps_are_told_the_setting(caplog):
    advice.about_workers(config.validate({"env": "X", "workers": 2}))
    assert not caplog.text
    advice.about_workers(targets.without_task("X", {"workers": 64, "sampling.fresh_steps": 256}))
    assert "Raise sampling.fresh_steps" in caplog.text
