"""Collecting, cloning, guiding and off-policy evaluation, through the command line."""

import json
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from scipy import stats

import dist_pg
from dist_pg.storage import datasets
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import store
from tests.support import SAMPLES, learn, metrics

EXPERT = SAMPLES / "run-format-1"
SCALED = {"declares": "float32", "returns": "float64"}


@pytest.fixture
def cartpole(command):
    assert command("collect", EXPERT, "--episodes", 12, "--out", "data").status == 0
    return "data"


def remove_infos(dataset):
    with h5py.File(f"{dataset}/data/main_data.hdf5", "a") as file:
        for episode in file.values():
            del episode["infos"]


def test_minari_reads_the_dataset_and_its_actions_replay_in_the_environment(command):
    run = learn("Hopper-v5", steps=64).run_dir
    collected = command("collect", run, "--episodes", 2, "--seed", 7, "--json").json
    dataset = minari.MinariDataset(Path(collected["dataset"]) / "data")
    assert (dataset.total_episodes, dataset.total_steps) == (2, collected["steps"])
    env, episode = dataset.recover_environment(), dataset[0]
    assert env.reset(seed=7)[0].tolist() == episode.observations[0].tolist()
    for index, action in enumerate(episode.actions):
        observation, reward, terminated, _, _ = env.step(action)
        assert observation.tolist() == episode.observations[index + 1].tolist()
        assert (reward, terminated) == (episode.rewards[index], episode.terminations[index])
    assert command("collect", run, "--seed", 7).status == 2  # never overwritten


def test_observations_that_a_wrapper_has_normalized_are_not_cloned_as_raw(command):
    for name, is_raw in ("raw", True), ("normalized", False):
        run = learn("CartPole-v1", wrappers=["NormalizeObservation"], raw_values=is_raw, steps=64)
        assert command("collect", run.run_dir, "--episodes", 1, "--out", name).status == 0
    assert command("imitate", "raw", "--epochs", 1).status == 0
    refused = command("imitate", "normalized", "--epochs", 1)
    assert refused.status == 2 and "what NormalizeObservation gave" in refused.err


def test_log_probs_are_densities_of_the_unclipped_action_in_the_environments_units(command):
    run = learn("Mistyped", env_kwargs=SCALED, steps=64, lr=0, policy={"initial_std": 2}).run_dir
    command("collect", run, "--episodes", 1, "--out", "data")
    episode, policy = minari.MinariDataset("data/data")[0], dist_pg.load(run)
    means = [policy.act(observation) for observation in episode.observations[:-1]]
    unclipped = episode.infos["unclipped_action"][1:]
    assert np.abs(unclipped - 50).max() > 50
    assert episode.actions == pytest.approx(unclipped.clip(0, 100))
    expected = stats.norm.logpdf(unclipped, means, 2 * 50)[:, 0]
    assert episode.infos["log_prob"][1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("memory", [0, 4])
def test_on_its_own_data_a_policy_gets_the_datas_return(command, memory):
    run = learn("Mistyped", env_kwargs=SCALED, steps=128, policy={"memory": memory}).run_dir
    collected = command("collect", run, "--episodes", 30, "--out", "data", "--json").json
    found = command("ope", run, "data", "--json").json
    assert (found["ess"], found["collapsed"]) == (pytest.approx(1), False)
    for name in ("ordinary", "per_decision", "self_normalized", "doubly_robust"):
        assert found[name]["value"] == pytest.approx(collected["return_mean"], rel=1e-4)
        assert found[name]["low"] < found[name]["value"] < found[name]["high"]


def test_another_policys_return_is_estimated_within_its_interval(command):
    behavior, target = learn("Bandit", steps=64, lr=0), learn("Bandit", steps=256, lr=0.02)
    policy = dist_pg.load(target.run_dir)
    policy.reset(seed=0)
    truth = np.mean([policy.act([1], deterministic=False) for _ in range(20_000)])
    command("collect", behavior.run_dir, "--episodes", 200, "--out", "data")
    found = command("ope", target.run_dir, "data", "--json").json
    assert truth > found["behavior_return"] + 0.1
    for name in ("ordinary", "per_decision", "self_normalized", "doubly_robust"):
        assert found[name]["low"] < truth < found[name]["high"] < truth + 0.2


def test_collapsed_weights_are_called_meaningless(command, cartpole):
    done = command("ope", learn("CartPole-v1", steps=64).run_dir, cartpole, "--json")
    assert done.json["collapsed"]
    assert "no estimates" in done.err
    for name in ("ordinary", "per_decision", "self_normalized", "doubly_robust"):
        assert done.json[name] == {"value": None, "low": None, "high": None}


@pytest.mark.parametrize("memory", [0, 4])
def test_a_clone_plays_well_and_training_starts_from_it(command, cartpole, mlflow_url, memory):
    options = ["--epochs", 15, "--set", "lr=0.01", "--set", f"policy.memory={memory}"]
    clone = command("imitate", cartpole, "--tracking-uri", mlflow_url, "--json", *options).json
    assert store.connect(mlflow_url).get_run(clone["run_id"]).info.status == "FINISHED"
    assert command("evaluate", clone["run_dir"], "--episodes=3", "--json").json["return_mean"] > 80
    settings = {"steps": 2000, "lr": 1e-5, "policy.memory": memory}
    assert learn("CartPole-v1", init_from=clone["run_dir"], **settings).return_mean > 50
    with pytest.raises(dist_pg.InputError, match=f"set policy.memory to {memory}"):
        learn("CartPole-v1", init_from=clone["run_dir"], policy={"memory": 9})


def test_ctrl_c_keeps_the_epochs_so_far(command, cartpole, monkeypatch):
    append, epochs = RunFolder.append_metrics, []

    def until_interrupted(folder, *row):
        append(folder, *row)
        epochs.append(row)
        if len(epochs) == 15:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunFolder, "append_metrics", until_interrupted)
    done = command("imitate", cartpole, "--set=lr=0.01", "--tracking-uri=none", "--out=clone")
    assert (done.status, RunFolder(Path("clone")).read_manifest().status) == (1, "KILLED")
    assert dist_pg.evaluate("clone", 3).return_mean > 80


def test_cloning_recovers_a_gaussians_mean_and_std(command):
    run = learn("Mistyped", env_kwargs=SCALED, steps=64, lr=0, policy={"initial_std": 0.2}).run_dir
    command("collect", run, "--episodes", 100, "--out", "data")
    options = ["--set", "policy.hidden=[]", "--set", "lr=0.02", "--tracking-uri=none", "--json"]
    clone = dist_pg.load(command("imitate", "data", *options).json["run_dir"])
    clone.reset(seed=0)
    actions = [clone.act(np.zeros((2, 2)), deterministic=False) for _ in range(1000)]
    assert (np.mean(actions), np.std(actions)) == pytest.approx((50, 10), abs=1.2)


def test_guiding_samples_teach_what_the_environment_does_not(command):
    """The data come from a bandit that pays for arm 1; the live one pays nothing at all."""
    command("collect", learn("Bandit", steps=64, lr=0).run_dir, "--out", "data")
    settings = {"env_kwargs": {"scale": 0}, "steps": 640, "lr": 0.05}
    guided = learn("Bandit", guide={"dataset": "data", "steps": 32}, **settings)
    assert metrics(guided.run_dir)[0]["learner/replay_steps"] == 64 + 32
    assert metrics(guided.run_dir)[-1]["weights/ess"] < 1

    def share_of_arm_1(result):
        policy = dist_pg.load(result.run_dir)
        policy.reset(seed=0)
        return np.mean([policy.act([1], deterministic=False) for _ in range(400)])

    assert share_of_arm_1(learn("Bandit", **settings)) < 0.6 < share_of_arm_1(guided)


def test_a_dataset_with_no_log_probs_can_be_cloned_but_not_weighted(command, cartpole):
    remove_infos(cartpole)
    assert command("imitate", cartpole, "--epochs=1", "--tracking-uri=none").status == 0
    for arguments in (
        ["ope", EXPERT, cartpole],
        ["train", "CartPole-v1", "--set=guide.dataset=data"],
    ):
        done = command(*arguments)
        assert done.status == 2
        assert "data has no log-probabilities" in done.err


def test_a_dataset_with_other_spaces_is_refused_by_name(command, cartpole):
    run = learn("Acrobot-v1", steps=64).run_dir
    for arguments in (
        ["ope", run, cartpole],
        ["imitate", cartpole, "--env", "Acrobot-v1"],
        ["train", "Acrobot-v1", "--set", "guide.dataset=data"],
    ):
        done = command(*arguments)
        assert (done.status, done.err.count("\n")) == (2, 1)
        assert "The observation space of the dataset" in done.err


def test_a_dataset_made_by_minari_alone_is_found_by_its_id(command, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.zeros((3, 3), np.float32),
        actions=np.float32([[2], [-1]]),
        rewards=[0, 0],
        terminations=[False, False],
        truncations=[False, True],
        infos={},
    )
    with pytest.warns(UserWarning, match="author|code_permalink|algorithm|description|eval_env"):
        minari.create_dataset_from_buffers(
            "mine/swing-v0", [episode], gymnasium.make("Pendulum-v1")
        )
    dataset = datasets.read("mine/swing-v0")
    assert dataset.episodes[0].action.tolist() == [[2], [-1]]
    assert dataset.episodes_for(dataset.spaces, "a run")[0].action.tolist() == [[1], [-0.5]]
    assert command("imitate", "mine/swing-v0", "--epochs=1", "--tracking-uri=none").status == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [({"dist_pg": {"format": 2}}, "newer dist_pg"), ({"total_episodes": 99}, "is damaged")],
)
def test_a_dataset_that_cannot_be_read_says_why(command, change, message):
    metadata = Path(shutil.copytree(SAMPLES / "dataset-format-1", "data")) / "data/metadata.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    done = command("ope", EXPERT, "data")
    assert done.status == 2
    assert message in done.err


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    done = command("collect", EXPERT)
    assert done.status == 2
    assert "pip install" in done.err


def test_the_stored_format_1_dataset_opens_whole(command):
    dataset = datasets.read(str(SAMPLES / "dataset-format-1"))
    assert (dataset.env, len(dataset.episodes)) == ("CartPole-v1", 2)
    found = command("ope", EXPERT, SAMPLES / "dataset-format-1", "--json").json
    assert found["ordinary"]["value"] == pytest.approx(found["behavior_return"], rel=1e-4)


def made_by_minari(env, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.array([env.reset(seed=seed)[0] for seed in range(3)]),
        actions=np.float32([[2], [-1]]),
        rewards=[0, 0],
        terminations=[False, False],
        truncations=[False, True],
    )
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("theirs-v0", [episode], env)
    return "imitate", "theirs-v0", "--epochs=1", "--tracking-uri=none", "--out=clone"


def test_a_clone_gets_the_time_limit_and_wrappers_of_minaris_spec(command, monkeypatch, tmp_path):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
    env = gymnasium.wrappers.ClipReward(gymnasium.wrappers.FrameStackObservation(env, 2), 0.5, 0.5)
    assert command(*made_by_minari(env, monkeypatch, tmp_path)).status == 0
    found = command("evaluate", "clone", "--json").json
    assert (found["length_mean"], found["return_mean"]) == (20, 10)


class Own(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env):
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)


def test_any_other_wrapper_of_a_dataset_is_for_the_user_to_name(command, monkeypatch, tmp_path):
    imitate = made_by_minari(Own(gymnasium.make("Pendulum-v1")), monkeypatch, tmp_path)
    refused = command(*imitate)
    assert refused.status == 2
    assert f"behind {__name__}:Own" in refused.err
    assert command(*imitate, f"--set=wrappers=['{__name__}:Own']").status == 0


def test_a_collected_dataset_has_an_id_that_minari_takes(command, monkeypatch, tmp_path):
    def collect(out):
        return command("collect", EXPERT, "--episodes=1", f"--out={out}")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    assert collect("data/my run.1").status == 0
    assert minari.MinariDataset("data/my run.1/data").id == "my-run-1-v0"
    assert "minari/hopper-v0" in collect("minari/hopper").err
    assert collect("minari/mine/hopper-v0").status == 0
    assert list(minari.list_local_datasets()) == ["mine/hopper-v0"]
