"""The run's environments: shared out, staggered, and measured however many they are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.envs import finding
from dist_pg.envs.batched.built_in_envs import BuiltInEnvs
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Share
from dist_pg.planning import targets
from dist_pg.planning.choosing import choose
from dist_pg.progress import advice
from dist_pg.progress.life_table import LifeTable, table_of_steps
from dist_pg.sampling.sampler import Sampler
from tests import toys
from tests.support import assignment, by_time, learn, metrics, needs_batches, parts

SHARED = {"sampling.envs_per_worker": None}


@given(envs=st.integers(1, 300), workers=st.integers(0, 300), placed=st.integers(1, 300))
def test_the_placed_workers_divide_all_the_environments_evenly(envs, workers, placed):
    config = targets.without_task("X", {"sampling.envs": envs, "workers": workers})
    among = min(placed, max(workers, 1))
    shares = [config.envs_of_worker(rank, among) for rank in range(among)]
    assert sum(shares) == max(envs, workers)
    assert 1 <= min(shares) >= max(shares) - 1


def test_the_learner_gets_the_same_data_from_any_number_of_workers_that_the_run_can_use():
    configs = [
        targets.without_task("X", {"workers": n, "sampling.envs": 64}) for n in (1, 2, 7, 64)
    ]
    shapes = {
        (each.parallel_envs, each.fragment, each.fresh_steps, each.lag_bound) for each in configs
    }
    assert len(shapes) == 1


def test_with_too_many_workers_the_batch_grows_unless_it_was_given(caplog):
    free = targets.without_task("X", {"workers": 1000, "learners": 16})
    assert (free.fresh_steps, free.updates_per_round) == (16_000, 1)
    advice.about_workers(free)
    assert f"can use {free.sampling.fresh_steps // 16} workers" in caplog.text
    assert (
        targets.without_task("X", {"workers": 1000, "sampling.fresh_steps": 999}).fresh_steps == 999
    )


@pytest.mark.parametrize("workers", [2, 64, 1000, 10_000])
@pytest.mark.parametrize("learners", [1, 8])
@pytest.mark.parametrize("envs", [1, 64, 4096])
@pytest.mark.parametrize("agents", [1, 100])
def test_a_learners_messages_stay_few(workers, learners, envs, agents):
    """If a worker's step takes 10 ms, at most 400 reach a learner in a second."""
    given = {"workers": workers, "learners": learners, "sampling.envs": envs}
    outline = targets.resolve("Pendulum-v1", {})[1].outline._replace(agents=agents)
    config = choose(targets.without_task("X", given), outline)
    steps_in_a_message = config.fragment / agents * (config.parallel_envs // workers)
    assert config.fragment >= 16 * agents and config.updates_per_round < 1.5
    assert workers / learners / (0.01 * steps_in_a_message) <= 400


def test_a_given_count_for_each_worker_sets_the_total():
    settings = {"workers": 3, "sampling": {"envs_per_worker": 5}}
    config = targets.without_task("X", settings)
    assert (config.parallel_envs, config.envs_of_worker(0, among=1)) == (15, 5)


@pytest.mark.parametrize("backend", ["gymnasium", pytest.param("auto", marks=needs_batches)])
def test_staggered_episodes_end_at_even_intervals_and_only_whole_ones_are_reported(backend):
    settings = {
        "sampling.envs": 10,
        "env_kwargs.max_episode_steps": 50,
        "sampling.backend": backend,
    }
    shared = assignment("Swimmer-v5", **SHARED | settings)
    assert (shared.backend.name == "gymnasium") == (backend == "gymnasium")
    delivery = Sampler(shared, 0).sample(parts("Swimmer-v5")[0].snapshot(), 100)
    first, second = np.argwhere(by_time(delivery.batches[0], "truncated").T)[:, 1].reshape(10, 2).T
    assert (second - first == 50).all()
    assert 2 <= np.diff(np.sort(first)).min() <= np.diff(np.sort(first)).max() <= 8
    assert not delivery.batches[0].terminated.any()
    assert [length for _, length in delivery.episodes] == [50] * (10 + (first == 49).sum())


@pytest.mark.parametrize("backend", [GymnasiumEnvs, pytest.param(BuiltInEnvs, marks=needs_batches)])
@pytest.mark.parametrize("name", ["Hopper-v5", "Ant-v5"])
def test_a_resize_leaves_the_kept_episodes_alone_and_starts_new_ones_from_their_seeds(
    name, backend
):
    found, generator = finding.find(name, {"max_episode_steps": 12}), np.random.default_rng(0)
    resized, kept, added = (
        backend(found, Share([1, 2, 3])),
        backend(found, Share([1, 2])),
        backend(found, Share([7])),
    )
    for envs in (resized, kept, added):
        envs.set_attributes({"_healthy_reward": 5.0})
    resized.reset(), kept.reset()

    def actions():
        return found.spaces.actions.decode(generator.normal(size=(3, found.spaces.actions.size)))

    for action in (actions() for _ in range(5)):
        resized.step(action), kept.step(action[:2])
    np.testing.assert_allclose(resized.resize(2, Share([7])), added.reset())
    for action in (actions() for _ in range(15)):
        together, apart = resized.step(action), (kept.step(action[:2]), added.step(action[2:]))
        for field, tolerance in (("observation", 1e-4), ("reward", 0.05), ("truncated", 0)):
            expected = np.concatenate([getattr(step, field) for step in apart])
            np.testing.assert_allclose(getattr(together, field), expected, atol=tolerance)


def test_a_sampler_that_is_resized_reports_true_episodes_and_repeats_no_stream():
    learner, sampler = parts("Faulty", env_kwargs={"folder": ".", "faults": []}, **SHARED)
    episodes, draws = [], []
    for count in (3, 1, 5, 5, 2, 6):
        sampler.resize(count)
        delivery = sampler.sample(learner.snapshot(), 7)
        assert delivery.batches[0].steps == 7 * count
        episodes += delivery.episodes
        draws += delivery.batches[0].observation[..., 0].ravel().tolist()
    assert set(episodes) == {(10, 10)}
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("limit", [4, 30])
def test_the_life_table_gives_the_expected_return_and_length(limit):
    """Each step pays 1 on average, and ends the episode with a chance of 0.2."""
    settings = {"sampling.envs": 300, "env_kwargs.max_episode_steps": limit}
    learner, sampler = parts("Ragged", **SHARED | settings)
    table = LifeTable(visits=10**6, max_age=1000)
    for fragment in (1, 3, 20, 9):
        table.add(table_of_steps(sampler.sample(learner.snapshot(), fragment)))
    length = (1 - 0.8**limit) / 0.2
    assert table.return_and_length() == pytest.approx((length, length), rel=0.05)


def test_with_many_environments_the_return_is_the_recent_policys(monkeypatch):
    """The pay rises from 0 to 1 a step, for the last fifth of an episode's length."""

    def raise_pay(run):
        if run.updates == 10:
            monkeypatch.setattr(toys.Levelled, "act", lambda env, action: (1.0, False))

    settings = {"sampling.envs": 512, "sampling.fresh_steps": 5120, "learner.minibatch": 5120}
    settings |= {"env_kwargs.max_episode_steps": 100, "callbacks": [raise_pay]}
    result = learn("Levelled", steps=5120 * 12, **SHARED | settings)
    assert metrics(result.run_dir)[9]["episode/return"] == 0
    assert result.return_mean > 90  # The episodes that have just ended earned about 20.


@needs_batches
def test_a_worker_steps_mujoco_on_the_cores_that_it_reserves():
    batches = []
    for cpus, threads in ((0.5, 1), (2, 2)):
        learner, sampler = parts("Hopper-v5", cluster={"cpus_per_worker": cpus})
        assert sampler._envs.task.physics.nthread == threads
        batches.append(sampler.sample(learner.snapshot(), 30).batches[0])
    np.testing.assert_array_equal(batches[0].observation, batches[1].observation)
