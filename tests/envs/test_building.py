"""Environments as users bring them."""

import shutil
from pathlib import Path

import gymnasium
import pytest

import dist_pg
from dist_pg.tracking import store
from tests.support import BATCHED, learn, metrics, toy

STANDARD = [
    name
    for name, spec in gymnasium.registry.items()
    if str(spec.entry_point).startswith(
        ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text")
    )
    or (str(spec.entry_point).startswith("gymnasium.envs.mujoco") and spec.version == 5)
]


def test_the_standard_sets_are_all_there():
    assert {"Acrobot-v1", "Blackjack-v1", "Pusher-v5"} <= set(STANDARD)


@pytest.mark.parametrize(
    "name",
    [*STANDARD, pytest.param("gymnasium_robotics:PointMaze_UMaze-v3", marks=pytest.mark.slow)],
)
def test_it_trains_with_only_its_id(name):
    assert learn(name, steps=128).updates == 2


@pytest.mark.slow
def test_minigrid_trains_behind_its_own_wrapper():
    wrappers = ["minigrid.wrappers:ImgObsWrapper"]
    assert learn("minigrid:MiniGrid-Empty-5x5-v0", wrappers=wrappers, steps=128).updates == 2


def test_wrappers_apply_in_order_in_training_and_in_evaluation(command):
    wrappers = [{"FrameStackObservation": {"stack_size": 3}}, {"ClipReward": {"max_reward": 0.5}}]
    result = learn("Counting", wrappers=wrappers, steps=64)
    assert (
        result.return_mean
        == command("evaluate", result.run_dir, "--json").json["return_mean"]
        == 1.5
    )
    assert dist_pg.load(result.run_dir).act([[0], [0], [1]]) in (0, 1)


def test_a_users_xml_is_found_beside_the_config(capfd):
    Path("elsewhere").mkdir()
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/walker2d_v5.xml"
    shutil.copy(model, "elsewhere/mine.xml")
    Path("elsewhere/mine.yaml").write_text("env: Hopper-v5\nenv_kwargs: {xml_file: mine.xml}")
    result = learn(Path("elsewhere/mine.yaml"), steps=64)
    assert dist_pg.load(result.run_dir).act([0] * 17).shape == (6,)  # a walker's, not a hopper's
    assert f"on {BATCHED}" in capfd.readouterr().err


def make_short_cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=3)


def test_a_factory_trains_and_one_with_an_import_path_evaluates(command):
    for factory in (lambda: make_short_cartpole(), make_short_cartpole):
        result = learn(factory, steps=64)
        assert result.return_mean == 3
    assert command("evaluate", result.run_dir, "--json").json["return_mean"] == 3


def test_numbers_in_info_become_metrics_that_mlflow_takes(mlflow_url):
    result = learn(
        "Informative", env_kwargs={"note": "x" * 7000}, steps=64, tracking_uri=mlflow_url
    )
    [row] = metrics(result.run_dir)
    expected = {name: value for name, value in row.items() if name.startswith("info/")}
    unmarked = {name.partition("-")[0]: value for name, value in expected.items()}
    assert unmarked == {"info/dist_goal": 2.5, "info/___x/ok": 1, "info/success": 1}
    run = store.connect(mlflow_url).get_run(result.run_id)
    assert run.info.status == "FINISHED"
    assert {*expected, "system/cpu_utilization_percentage"} <= run.data.metrics.keys()


def test_check_passes_a_sound_environment_and_suggests_more_workers_for_a_slow_one(command):
    sound = command("check", "Hopper-v5", "--json").json
    assert (sound["faults"], sound["warnings"], sound["backend"]) == ([], [], BATCHED)
    slow = command("check", toy("Sleepy"), "--set", "env_kwargs.seconds=0.02", "--json").json
    assert slow["step_microseconds"] >= 20_000
    assert slow["suggested_workers"] > sound["suggested_workers"]


@pytest.mark.parametrize(
    ("name", "setting", "status", "fix"),
    [
        ("Sloppy", "env_kwargs.fault=shape", 2, "Make observation_space match"),
        ("Sloppy", "env_kwargs.fault=old", 2, "terminated, truncated, info)"),
        ("Sloppy", "env_kwargs.fault=seed", 0, "self.np_random"),
        ("Poisoned", "env_kwargs.field=reward", 2, "Step 50: the reward is nan"),
        ("Endless", "seed=0", 0, "max_episode_steps"),
    ],
)
def test_check_names_a_fault_with_its_fix(command, name, setting, status, fix):
    done = command("check", toy(name), "--set", setting, "--json")
    assert done.status == status
    assert fix in " ".join(done.json["faults" if status else "warnings"])
