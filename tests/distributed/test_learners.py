import os
import signal
import time

import cloudpickle
import pytest
import ray
from gymnasium.spaces import Box

from dist_pg.distributed import placement
from dist_pg.distributed.hiring import Hiring
from dist_pg.distributed.learners import LearnerGroup
from dist_pg.distributed.rank import Blueprint
from dist_pg.errors import TrainingError
from dist_pg.spaces import Spaces
from dist_pg.trainer import attempt
from tests.support import assignment, learn, metrics, parts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("connection")]


def on_each_rank(group, work):
    return ray.get([each.__ray_call__.remote(work) for each in group._handles])


def test_each_of_two_learners_keeps_only_its_own_workers_batches_through_scale_and_faults(
    monkeypatch,
):
    """The observation of `Sleepy` is its worker's process id."""
    update, stages, sent = LearnerGroup.update, [], []

    def in_replay(rank):
        usable = rank._learner.policies["main"].replay.usable(rank._learner.version, 99)
        return {int(x) for each in usable for batch in each for x in batch.observation[:, 0]}

    def look(group):
        found = update(group)
        sent.append(on_each_rank(group, in_replay))
        return found

    def script(run):
        counts = [len(each) for each in sent[-1]]
        if not stages and counts == [1, 1]:
            stages.append("grown")
            run.set(workers=3)
        elif stages == ["grown"] and counts == [2, 1]:
            stages.append("killed")
            os.kill(min(sent[-1][1]), signal.SIGKILL)
        elif run.metrics["workers/restarts"] and run.metrics["workers/alive"] == 3:
            stages.append("shrunk")
            run.set(workers=1)
        elif "shrunk" in stages and counts == [1, 0]:
            run.stop()

    monkeypatch.setattr(LearnerGroup, "update", look)
    settings = {"workers": 2, "learners": 2, "steps": "1M", "learner.window": 2}
    result = learn("Sleepy", env_kwargs={"seconds": 0.002}, callbacks=[script], **settings)
    assert (result.status, result.worker_restarts, stages[-1]) == ("FINISHED", 1, "shrunk")
    assert all(first.isdisjoint(second) for first, second in sent)


def test_what_the_driver_sends_and_gets_does_not_grow_with_batches_or_the_users_objects(
    monkeypatch,
):
    ask, news_of, ballast, sizes = LearnerGroup._ask, LearnerGroup._news, bytes(10**6), []

    def weigh(value):
        sizes.append(len(cloudpickle.dumps(value)))
        return value

    def rest(run):
        run.set(lr=1e-3 / run.updates)
        if run.updates == 6:
            monkeypatch.undo()  # The last checkpoint is large.

    monkeypatch.setattr(LearnerGroup, "_ask", lambda *given: weigh(ask(*given)))
    monkeypatch.setattr(LearnerGroup, "_news", lambda group: weigh(news_of(group)))
    spaces = Spaces(Box(-1, 1, (4000,)), Box(-1, 1, (2,))).to_json()
    settings = {"workers": 2, "learners": 2, "learner.extra_loss": lambda batch: 0 * len(ballast)}
    result = learn(
        "AnySpaces", env_kwargs={"spaces": spaces}, steps=1000, callbacks=[rest], **settings
    )
    assert len(sizes) > 24 and max(sizes) < 5000
    assert metrics(result.run_dir)[-1]["learner/lr"] < 2e-4


def test_no_random_stream_occurs_twice_among_ranks_though_one_is_lost(monkeypatch):
    update, streams, losses = LearnerGroup.update, [], []

    def fresh(rank):
        newest = rank._learner.policies["main"].replay.usable(rank._learner.version, 99)[-1]
        return [row.numpy().tobytes() for batch in newest for row in batch.observation]

    def look(group):
        if group.version == 4 and not losses:
            losses.append(ray.kill(group._handles[1]))
        found = update(group)
        streams.extend(row for rows in on_each_rank(group, fresh) for row in rows)
        return found

    monkeypatch.setattr(LearnerGroup, "update", look)
    result = learn("Noise", workers=2, learners=2, steps=640)
    assert result.status == "FINISHED" and len(set(streams)) == len(streams) > result.env_steps


def test_a_lost_learner_comes_back_from_its_last_checkpoint(monkeypatch, capfd):
    update, state, seen = LearnerGroup.update, LearnerGroup.state, []

    def kill_once(group):
        seen.append(group.version)
        if seen == [0, 1, 2, 3, 4, 5]:
            ray.kill(group._handles[0])
        return update(group)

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


def test_a_stop_while_learners_wait_for_room_leaves_nothing_reserved(connection):
    shared, alone = assignment("Noise", workers=1, learners=9), parts("Noise")[0]

    def stop():
        raise KeyboardInterrupt

    blueprint, hiring = Blueprint(shared.task.learning, 0, []), Hiring.of(shared, connection)
    no_room = LearnerGroup(shared.config, blueprint, hiring, placement.Place(gpus=1))
    with pytest.raises(KeyboardInterrupt):
        no_room.start_from(alone.state(), stop)
    assert no_room.state() is None
    assert {each["state"] for each in ray.util.placement_group_table().values()} == {"REMOVED"}


def test_a_learner_that_is_silent_is_given_up(monkeypatch):
    monkeypatch.setattr(placement, "learner_gpus", lambda config: 0)
    monkeypatch.setattr(attempt, "MAX_LEARNER_LOSSES", 1)
    with pytest.raises(TrainingError, match=r"learner\.timeout"):
        learn("Noise", workers=1, learner={"timeout": 5, "extra_loss": lambda _: time.sleep(600)})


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
