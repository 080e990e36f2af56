"""However a run ends, it is saved, its status is true, and nothing of it lives on."""

import ctypes
import os
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import dist_pg
from dist_pg.errors import is_from_user_code
from dist_pg.process import interrupts, user_code
from dist_pg.storage import checkpoints, live_folder, plain_data
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import store
from dist_pg.trainer import watch
from tests.support import SMALL, flags, has_trained, learn, newest, spawn, train, wait_until
from tests.toys import Counting, first_to_claim


class Awkward(Counting):
    def __init__(self, fault=None):
        super().__init__()
        self.fault, self.has_stepped = fault, False

    def act(self, action):
        self.has_stepped = True
        if self.fault == "hangs in C" and Path("hang").exists():
            Path("hanging").touch()
            library, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
            library.pthread_mutex_lock(mutex), library.pthread_mutex_lock(mutex)
        if self.fault == "sleeps":
            Path("sleeping").touch()
            time.sleep(30)
            Path("woken").touch()
        if self.fault == "fails once" and first_to_claim(".", "failed"):
            raise OSError("the licence server is busy")
        return super().act(action)

    def close(self):
        if self.has_stepped and self.fault == "close raises":
            raise OSError("already closed")
        if self.has_stepped and self.fault == "close hangs":
            time.sleep(600)


AWKWARD = "tests.trainer.test_ending:Awkward"


def started(**settings):
    options = flags(SMALL | {"steps": "1G"} | settings)
    process = spawn("train", AWKWARD, *options, "--out=run", "--tracking-uri=none")
    wait_until(lambda: has_trained("run"))
    return process


def assert_stopped_and_saved(raised, env_steps):
    result = raised.value.result
    assert result.status == RunFolder(Path("run")).read_manifest().status == "KILLED"
    assert result.env_steps == newest("run").state.env_steps == env_steps
    assert has_trained("run")[-1]["step"] == env_steps


def request_stop():
    RunFolder(Path("run")).request_file("stop").write_text("now\n")


def test_a_stop_request_saves_the_run_and_a_late_one_does_not_stop_its_resume(monkeypatch):
    monkeypatch.setattr(watch, "TICK_SECONDS", 0)
    callbacks = [lambda run: run.updates == 3 and request_stop()]
    with pytest.raises(KeyboardInterrupt) as raised:
        learn("Counting", steps=640, out="run", callbacks=callbacks, **{"run.log_every": 10**6})
    assert_stopped_and_saved(raised, 192)
    request_stop()
    assert dist_pg.resume("run", callbacks=[]).env_steps == 640


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_an_update_waits_for_its_end(number):
    def loss(batch):
        if batch.env_steps == 128:
            signal.raise_signal(number)
        return 0

    with callers_handler(number), pytest.raises(KeyboardInterrupt) as raised:
        learn("Counting", steps=640, out="run", learner={"extra_loss": loss})
    assert_stopped_and_saved(raised, 192)


def test_sigterm_between_updates_stops_a_run_in_the_callers_process():
    callbacks = [lambda run: run.updates == 2 and signal.raise_signal(signal.SIGTERM)]
    with callers_handler(signal.SIGTERM), pytest.raises(KeyboardInterrupt) as raised:
        learn("Counting", steps=640, out="run", callbacks=callbacks)
    assert_stopped_and_saved(raised, 128)


@contextmanager
def callers_handler(number):
    """One that ignores the signal, which would otherwise end pytest if the run missed it."""
    before = signal.signal(number, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(number, before)


def test_a_stop_does_not_wait_for_an_evaluation():
    def stop_once_it_sleeps(run):
        if run.updates == 2:
            wait_until(Path("sleeping").exists)
            raise KeyboardInterrupt

    evaluation = {"every": 0, "timeout": 60, "env_kwargs": {"fault": "sleeps"}}
    with pytest.raises(KeyboardInterrupt) as raised:
        train(AWKWARD, out="run", callbacks=[stop_once_it_sleeps], evaluation=evaluation)
    assert_stopped_and_saved(raised, 128)
    assert not Path("woken").exists()


@pytest.mark.parametrize("fault", ["close raises", "close hangs"])
def test_a_close_that_goes_wrong_spoils_nothing(monkeypatch, capfd, fault):
    monkeypatch.setattr(interrupts, "CLOSE_SECONDS", 0.1)
    result = learn(AWKWARD, env_kwargs={"fault": fault}, steps=64)
    assert (result.status, dist_pg.evaluate(result, 1).return_mean) == ("FINISHED", 3)
    assert capfd.readouterr().err.count("did not close") == 2


def test_a_failed_evaluation_is_tried_again(capfd):
    settings = {"evaluation.env_kwargs.fault": "fails once"}
    assert train(AWKWARD, steps=64, **settings).evaluation_return == 3
    assert capfd.readouterr().err.count("licence server") == 1


def test_an_environment_that_cannot_be_sent_away_is_evaluated_here():
    with Path("log").open("w") as file:
        result = train(lambda: file and Counting(), steps=64)
    assert result.evaluation_return == 3


def test_mlflow_says_why_a_run_failed_until_it_goes_on(mlflow_url):
    with pytest.raises(OSError, match="licence") as caught:
        learn(AWKWARD, env_kwargs={"fault": "fails once"}, steps=64, tracking_uri=mlflow_url)
    result, client = caught.value.result, store.connect(mlflow_url)
    run = client.get_run(result.run_id)
    assert run.info.status == RunFolder(Path(result.run_dir)).read_manifest().status == "FAILED"
    assert run.data.tags["failure"] == "OSError: the licence server is busy"
    assert "in act" in Path(result.run_dir, "log.txt").read_text()
    dist_pg.resume(result)
    assert "failure" not in client.get_run(result.run_id).data.tags


def test_a_full_disk_is_one_line(command, monkeypatch):
    append = RunFolder.append_metrics

    def onto_a_full_disk(folder, *arguments):
        folder.metrics_file = Path("/dev/full")
        append(folder, *arguments)

    monkeypatch.setattr(RunFolder, "append_metrics", onto_a_full_disk)
    done = command("train", user_code.name_of(Counting), *flags(SMALL), "--tracking-uri=none")
    assert (done.status, "Traceback" in done.err) == (1, False)
    assert done.err.endswith("No space left on device\n")


def remove(path):
    while Path(path).exists():  # The tracker may write into it meanwhile.
        shutil.rmtree(path, ignore_errors=True)


@pytest.mark.parametrize("fault", [remove, lambda path: Path(path).rename("elsewhere")])
def test_a_folder_that_goes_away_is_one_line_and_mlflow_hears_of_it(mlflow_url, fault):
    def meddle(run):
        if run.updates == 2:
            fault("run")

    with pytest.raises(FileNotFoundError) as caught:
        learn("Counting", out="run", callbacks=[meddle], tracking_uri=mlflow_url)
    assert not is_from_user_code(caught.value)
    run = store.connect(mlflow_url).get_run(caught.value.result.run_id)
    assert run.info.status == "FAILED"
    assert "No such file" in run.data.tags["failure"]


def test_status_needs_no_leave_to_write(monkeypatch):
    folder = RunFolder(Path(learn("Counting", steps=64).run_dir))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root could write anyway.
    with folder.owned():
        monkeypatch.delattr(live_folder, "FileLock")
        assert folder.is_owned
    assert not folder.is_owned


def test_status_lists_the_runs_beside_a_damaged_one(command):
    for name in ("good", "bad"):
        learn("Counting", steps=64, out=f"runs/{name}")
    Path("runs/bad/status.json").unlink()
    Path("runs/bad/run.json").write_text("{")
    listed = command("status", "--json")
    assert [Path(run["run_dir"]).name for run in listed.json["runs"]] == ["good"]
    assert "bad/run.json is missing or damaged" in listed.err


@pytest.mark.slow
def test_it_trains_on_when_nobody_reads_and_saves_when_the_terminal_closes():
    process = started()
    process.stderr.close()
    lines = len(Path("run/log.txt").read_text().splitlines())
    wait_until(lambda: len(Path("run/log.txt").read_text().splitlines()) >= lines + 2)
    assert process.poll() is None
    process.send_signal(signal.SIGHUP)
    assert process.wait(60) == 1
    assert RunFolder(Path("run")).read_manifest().status == "KILLED"
    assert newest("run").state.env_steps == has_trained("run")[-1]["step"]


@pytest.mark.slow
def test_a_second_ctrl_c_ends_a_run_that_hangs_in_c():
    process = started(**{"env_kwargs.fault": "hangs in C"})
    Path("hang").touch()
    wait_until(Path("hanging").exists)
    for _ in range(2):
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    assert "did not stop" in process.communicate(timeout=60)[1]


@pytest.mark.slow
def test_an_evaluation_ends_with_a_driver_that_is_killed():
    evaluation = {"episodes": 1, "every": 0, "timeout": 600, "env_kwargs.fault": "sleeps"}
    process = started(**{f"evaluation.{name}": value for name, value in evaluation.items()})
    wait_until(Path("sleeping").exists)
    (evaluator,) = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    wait_until(lambda: not evaluator.is_running() or evaluator.status() == "zombie", seconds=20)


@pytest.mark.slow
def test_two_scales_at_once_both_return():
    process = started(workers=1)
    scales = [spawn("scale", "run", count) for count in (2, 3)]
    try:
        assert [each.wait(60) for each in scales] == [0, 0]
    finally:
        process.terminate()
        process.communicate()


def leave(run):
    sys.exit(0)


def test_sys_exit_in_a_callback_is_a_failure_with_its_place(command):
    settings = flags(SMALL | {"callbacks": f"{__name__}:leave"})
    done = command("train", AWKWARD, *settings, "--out=run", "--tracking-uri=none", "--json")
    assert (done.status, done.json["status"]) == (1, "FAILED")
    assert "leave called sys.exit(0)" in done.err
    assert newest("run").state.env_steps == 64


def test_a_state_too_large_for_a_header_is_saved():
    first = learn(
        "Counting", steps=64, callbacks=[lambda run: run.state.update(a="x" * 101 * 10**6)]
    )
    assert len(plain_data.decode(newest(first.run_dir).callback_data.state)["a"]) == 101 * 10**6


def test_one_entry_that_cannot_be_saved_costs_no_other():
    def spoil(run):
        run.state.update(good=run.updates, bad=1 if run.updates == 1 else object())

    with pytest.raises(dist_pg.InputError, match="bad"):
        learn("Counting", steps=192, out="run", callbacks=[spoil])
    assert plain_data.decode(newest("run").callback_data.state) == {"good": 3, "bad": 1}


def test_a_folder_whose_run_died_as_it_started_is_taken_again(monkeypatch):
    def no_room(*arguments):
        raise OSError("no room")

    with monkeypatch.context() as full, pytest.raises(OSError, match="no room"):
        full.setattr(checkpoints, "save", no_room)
        learn("Counting", out="run")
    with pytest.raises(dist_pg.InputError, match="Train again"):
        dist_pg.resume("run")
    Path("run/notes.txt").touch()
    with pytest.raises(dist_pg.InputError, match="already exists; choose"):
        learn("Counting", out="run")
    Path("run/notes.txt").unlink()
    assert learn("Counting", steps=64, out="run").status == "FINISHED"
    with pytest.raises(dist_pg.InputError, match="go on with"):
        learn("Counting", out="run")


def test_a_current_folder_that_is_replaced_costs_neither_evaluation_nor_model(
    tmp_path, monkeypatch
):
    """As Ray replaces a job's."""
    (job := tmp_path / "job").mkdir()
    monkeypatch.chdir(job)

    def unpack_again(run):
        job.rmdir()
        job.mkdir()

    result = train("Counting", steps=128, out=tmp_path / "run", callbacks=[unpack_again])
    assert result.evaluation_return == 3
    assert (tmp_path / "run/artifacts/model/MLmodel").exists()
