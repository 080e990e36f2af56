import dataclasses
import os
import signal
import time
from contextlib import closing

import pytest
import ray
import torch

from dist_pg.distributed import placement
from dist_pg.distributed.learners import Blueprint, LearnerGroup
from dist_pg.errors import LearnerLost, TrainingError
from tests.support import assignment, learn, metrics, parts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("connection")]


def test_two_learners_give_the_same_update_as_one():
    cases = [{}, {"policy": {"memory": 3}}]
    blueprint = Blueprint(
        assignment("Ragged", env_kwargs={"continuous": True}).task.learning, 0, []
    )
    for case in cases:
        settings = {"env_kwargs": {"continuous": True}, "workers": 1, "learners": 2, **case}
        # Not SOAP, where rounding decides the axes among equal variances.
        settings |= {"learner.minibatch": 15, "learner.optimizer": "adam"}
        alone, sampler = parts("Ragged", **settings)
        with closing(LearnerGroup(alone.config, blueprint, gpus=0)) as group:
            start = alone.state()
            group.start_from(start, lambda: None)
            for _ in range(3):
                batch = sampler.sample(alone.snapshot(), 16).batches[0]
                assert group.update([batch]) == pytest.approx(alone.update([batch]), abs=1e-4)
            states = (dataclasses.asdict(learner.state()) for learner in (group, alone))
            torch.testing.assert_close(*states, rtol=1e-6, atol=1e-5)
            name = "main/networks.actor.mlp.weight.0"
            assert (alone.state().tensors[name] - start.tensors[name]).abs().max() > 1e-3


def test_a_lost_learner_comes_back_from_its_last_checkpoint(monkeypatch, capfd):
    update, state, seen = LearnerGroup.update, LearnerGroup.state, []

    def kill_once(group, batches):
        seen.append(group.version)
        if seen == [0, 1, 2, 3, 4, 5]:
            ray.kill(group._handles[0])
        return update(group, batches)

    monkeypatch.setattr(LearnerGroup, "update", kill_once)
    monkeypatch.setattr(LearnerGroup, "state", lambda g: None if g.version in (4, 5) else state(g))
    monkeypatch.setattr(placement, "learner_gpus", lambda config: 0)  # an actor, though on the CPU
    counting = [lambda run: run.log({"calls": len(seen)})]
    result = learn(
        "Noise", workers=1, steps=64 * 8, callbacks=counting, run={"checkpoint_every": 0}
    )
    assert (result.status, result.updates, result.worker_restarts) == ("FINISHED", 8, 0)
    rows = [row for row in metrics(result.run_dir) if "calls" not in row]
    assert [(row["step"] // 64, row["learner/updates"]) for row in rows] == [
        (n, n) for n in range(1, 9)
    ]
    assert min(row["lag/mean"] for row in rows) >= 0
    calls = [row["calls"] for row in metrics(result.run_dir) if "calls" in row]
    assert calls == [1, 2, 3, 7, 8, 9, 10, 11]  # The fourth to the sixth update were lost.
    assert "going back to step 192" in capfd.readouterr().err


def test_a_learner_that_keeps_dying_fails_the_run(monkeypatch, tmp_path):
    def die(batch):
        (tmp_path / f"died-{os.getpid()}").touch()
        os._exit(1)

    monkeypatch.setattr(placement, "learner_gpus", lambda config: 0)
    with pytest.raises(TrainingError, match="keeps failing") as raised:
        learn("Noise", workers=1, learner={"extra_loss": die})
    assert (raised.value.result.status, len(list(tmp_path.glob("died-*")))) == ("FAILED", 3)


def test_a_stop_or_a_timeout_while_learners_are_silent_leaves_nothing_to_wait_for():
    alone, _ = parts("Noise", workers=1, learner={"timeout": 0.5})
    blueprint = Blueprint(assignment("Noise").task.learning, 0, [])

    def stop():
        raise KeyboardInterrupt

    no_room = LearnerGroup(alone.config, blueprint, gpus=99)
    with pytest.raises(KeyboardInterrupt):
        no_room.start_from(alone.state(), stop)
    assert no_room.state() is None
    no_room._handles = [no_room._remote_class.remote()]
    with pytest.raises(LearnerLost, match=r"learner\.timeout"):
        no_room.update([])


def test_a_lambda_runs_in_a_learner_elsewhere_and_its_error_shows_its_traceback(monkeypatch):
    def loss(batch):
        return batch.policy.entropy().mean() * (1 / (128 - batch.env_steps))

    monkeypatch.setattr(placement, "learner_gpus", lambda config: 0)
    with pytest.raises(TrainingError, match=r"(?s)in loss.*ZeroDivisionError") as raised:
        learn("Noise", workers=1, learner={"extra_loss": loss})
    assert metrics(raised.value.result.run_dir)[0]["loss/extra"] == pytest.approx(0.69 / 128, 0.05)


def test_ctrl_c_does_not_wait_for_a_learner_that_hangs(monkeypatch):
    driver = os.getpid()

    def hang(batch):
        os.kill(driver, signal.SIGINT)
        time.sleep(600)

    monkeypatch.setattr(placement, "learner_gpus", lambda config: 0)
    with pytest.raises(KeyboardInterrupt) as raised:
        learn("Noise", workers=1, learner={"extra_loss": hang})
    assert raised.value.result.status == "KILLED"
