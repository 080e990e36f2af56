import dataclasses
import os
import shutil
from pathlib import Path

import pytest
import torch

import dist_pg
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder
from tests.support import SAMPLES, learn, metrics, newest


@pytest.fixture
def saved():
    learn("CartPole-v1", steps=320, out="run", **{"run.checkpoint_every": 0})
    return checkpoints.newest_first(RunFolder(Path("run")))


def test_only_the_newest_are_kept(saved):
    assert [int(path.stem.split("-")[1]) for path in saved] == [320, 256, 192]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:-5] + bytes([content[-5] ^ 1]) + content[-4:],
        lambda content: content.replace(b"0.99", b"0.98"),
    ],
    ids=["half written", "empty", "a bit of a weight", "a setting"],
)
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(saved, command, damage):
    saved[0].write_bytes(damage(saved[0].read_bytes()))
    done = command("resume", "run", "--json")
    assert f"warning: {saved[0].name} is damaged; using {saved[1].name}" in done.err
    assert (done.status, done.json["env_steps"]) == (0, 320)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_a_pickle_is_refused_and_never_run(saved, command):
    for path in saved:
        torch.save(Trap(), path)
    done = command("evaluate", "run")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "damaged" in done.err
    assert not Path("unpickled").exists()


def test_a_checkpoint_from_a_newer_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        learn("CartPole-v1", steps=64, out="run")
    with pytest.raises(dist_pg.InputError, match="newer dist_pg"):
        dist_pg.load("run")


def test_a_crash_while_saving_leaves_the_folder_as_it_was(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    contents = [path.read_bytes() for path in saved]
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        checkpoints.save(newest("run"), RunFolder(Path("run")))
    assert [
        path.read_bytes() for path in checkpoints.newest_first(RunFolder(Path("run")))
    ] == contents


def test_a_row_of_metrics_cut_by_a_crash_is_dropped(saved, command):
    with Path("run/metrics.jsonl").open("a") as file:
        file.write('{"step": 38')
    command("resume", "run", "--steps", 384)
    assert [row["step"] for row in metrics("run")] == [64, 128, 192, 256, 320, 384]


def test_a_live_run_cannot_be_resumed(saved, command):
    with RunFolder(Path("run")).owned():
        done = command("resume", "run")
    assert done.status == 2
    assert "still training" in done.err


def test_the_stored_format_1_run_loads_evaluates_resumes_and_trains_again(command):
    shutil.copytree(SAMPLES / "run-format-1", "run")
    policy = dist_pg.load("run")
    assert (policy.act([0, 0, 0.1, 1]), policy.act([0, 0, -0.1, -1])) == (1, 0)
    assert command("evaluate", "run", "--episodes", 3, "--json").json["return_mean"] > 80
    before = newest("run").state
    resumed = command("resume", "run", "--steps", before.env_steps + 1, "--json").json
    assert resumed["updates"] == before.version + 1
    again = command(
        "train", SAMPLES / "run-format-1/config.yaml", "--steps", 1, "--tracking-uri=none"
    )
    assert again.status == 0


def test_loading_a_built_in_network_obeys_nothing_that_the_file_names():
    folder = RunFolder(Path(learn("Counting", steps=64).run_dir))
    Path("named.py").write_text("open('ran', 'w').close()")
    stored = checkpoints.read_newest(folder)
    config = stored.config.changed(
        env="named:a",
        wrappers=["named:b"],
        callbacks=["named:c"],
        estimator="named:d",
        cluster={"env_vars": {"NAMED": "1"}},
    )
    checkpoints.save(dataclasses.replace(stored, config=config), folder)
    assert dist_pg.load(folder.path).act([0]) in (0, 1)
    assert not Path("ran").exists()
    assert "NAMED" not in os.environ
