import json
import os
from pathlib import Path

import numpy as np
import pytest

import dist_pg
from dist_pg.planning.targets import resolve
from tests.support import learn, newest, parts, train
from tests.vec_envs import LIMIT

SLIDE = "tests.vec_envs:Slide"


def sampled(steps=3 * LIMIT, **settings):
    learner, sampler = parts(SLIDE, **settings)
    return sampler.sample(learner.snapshot(), steps)


@pytest.mark.parametrize("flags", ["bool", "long", "float"])
@pytest.mark.parametrize("keeps_finals", [False, True])
def test_steps_are_copied_and_a_time_out_is_no_termination(flags, keeps_finals):
    kwargs = {"flags": flags, "keeps_finals": keeps_finals}
    delivery = sampled(env_kwargs=kwargs, sampling={"stagger": False}, policy={"initial_std": 3})
    [batch] = delivery.batches
    place, clock = batch.observation[:, 0], batch.observation[:, 3]
    after = place + 0.5 * batch.sent_boxes[:, 0]
    np.testing.assert_allclose(batch.reward, -np.abs(after), atol=1e-5)
    assert (batch.truncated == (clock == LIMIT - 1)).all() and batch.truncated.any()
    assert (batch.terminated == ((np.abs(after) > 3) & ~batch.truncated)).all()
    assert batch.terminated.any()
    has_ended = batch.terminated | batch.truncated
    final = np.where(has_ended & (not keeps_finals), place, after)[batch.last]
    np.testing.assert_allclose(batch.final_observation[:, 0], final, atol=1e-5)
    assert delivery.infos["info/Episode_Reward/gain"] == (0.5 * 3 * LIMIT, 3 * LIMIT)


def test_first_episodes_are_staggered_and_not_reported():
    delivery = sampled(LIMIT, policy={"initial_std": 0.01})
    [batch] = delivery.batches
    assert len(set(batch.age[batch.truncated])) > 1
    assert {length for _, length in delivery.episodes} <= {LIMIT}


def test_the_seed_decides_the_episodes():
    first, again, other = (sampled(seed=seed).batches[0].observation for seed in (1, 1, 2))
    assert (first == again).all() and first[0, 0] != other[0, 0]


def test_whole_episodes_begin_at_their_start():
    learner, sampler = parts(SLIDE, estimator="reinforce", policy={"initial_std": 3})
    for _ in range(3):
        [batch] = sampler.sample(learner.snapshot(), 5).batches
        assert (batch.observation[:, 3] == batch.age).all()


@pytest.mark.parametrize(
    ("groups", "given", "kept"),
    [
        (["policy", "critic"], {}, ["critic"]),
        (["actor", "critic"], {}, ["critic"]),
        (["state", "privileged_state"], {}, ["privileged_state"]),
        (["anything"], {}, []),
        (["policy", "critic"], {"policy.critic_only": []}, []),
        (["policy", "scan", "critic"], {"policy.critic_only": ["scan"]}, ["scan"]),
    ],
)
def test_the_critics_group_is_kept_from_the_actor(groups, given, kept):
    config, task = resolve(SLIDE, {"workers": 0, "env_kwargs.groups": groups} | given)
    assert config.policy.critic_only == list(task.spaces.critic_only) == kept


def test_a_group_that_could_be_eithers_is_asked_about():
    with pytest.raises(dist_pg.InputError, match=r"critic, policy, scan.*policy\.critic_only"):
        resolve(SLIDE, {"workers": 0, "env_kwargs.groups": ["policy", "scan", "critic"]})


def test_it_learns_follows_set_env_and_resumes():
    result = learn(SLIDE, steps=4000, callbacks=[lambda run: run.set_env(gain=0.4)])
    result = dist_pg.resume(result, steps=4100, callbacks=[])
    assert newest(result.run_dir).config.policy.critic_only == ["critic"]
    assert result.history["info/Episode_Reward/gain"][1][-1] == pytest.approx(0.4)
    assert dist_pg.load(result).act({"policy": [1, 0]})[0] < -0.5


@pytest.mark.slow
def test_with_workers_no_process_builds_two_and_the_driver_none(command):
    log, name = Path("built.jsonl").resolve(), "tests.vec_envs:only_once"

    def scale(run):
        if run.updates == 2:
            run.set(workers=2)

    sampling = {"sampling.envs_per_worker": None, "sampling.envs": 4, "env_kwargs.log": str(log)}
    result = train(name, workers=1, steps=3000, callbacks=[scale], **sampling)
    assert result.worker_restarts == 0 and result.evaluation_return < 0
    assert dist_pg.evaluate(result, 4, baseline="random").lead_mean > 0
    built = [json.loads(line) for line in log.read_text().splitlines()]
    assert os.getpid() not in [each["pid"] for each in built]
    assert (
        command("check", name, "--set", f"env_kwargs.log={log}", "--json").json["kind"] == "rsl-rl"
    )
