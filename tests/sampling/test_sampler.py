import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.errors import TrainingError
from dist_pg.experience.batch import joined
from dist_pg.learning.scoring import score
from dist_pg.sampling.seeds import Seeds
from tests.support import by_lane, main, on_cpu, parts


def next_observations(steps):
    following = steps.observation.roll(-1, 0)
    following[steps.last] = steps.final_observation
    return following


@pytest.mark.parametrize("length", [1, 3])
def test_episodes_are_counted_across_fragments_and_no_pair_spans_a_reset(length):
    learner, sampler = parts("Counting", env_kwargs={"length": length})
    deliveries = [sampler.sample(learner.snapshot(), size) for size in (4, 1, 7, 3)]
    episodes = [episode for delivery in deliveries for episode in delivery.episodes]
    assert episodes == [(length, length)] * (4 * 15 // length)
    steps = on_cpu(joined([delivery.batches[0] for delivery in deliveries], np.concatenate))
    assert (next_observations(steps) == steps.observation + 1).all()
    assert (steps.terminated == (steps.observation[:, 0] == length - 1)).all()


def test_an_environment_that_never_ends_gives_batches_and_no_episodes():
    learner, sampler = parts("Endless")
    delivery = sampler.sample(learner.snapshot(), 5)
    assert (delivery.batches[0].steps, delivery.episodes) == (20, [])


def test_ratios_are_one_though_actions_are_clipped_and_then_zeroed_in_place():
    learner, sampler = parts("Vandal", policy={"initial_std": 3})
    batch = sampler.sample(learner.snapshot(), 50).batches[0]
    assert np.abs(batch.action).max() > 3
    scored = score(main(learner).networks, on_cpu(batch), learner.config, gamma=0.9)
    assert scored.log_ratio.abs().max() < 1e-5


def test_whole_episodes_run_from_start_to_end_under_one_snapshot():
    learner, sampler = parts("Ragged", sampling={"whole_episodes": True})
    for _ in range(5):
        delivery = sampler.sample(learner.snapshot(), 6)
        steps = on_cpu(delivery.batches[0])
        assert (steps.terminated == steps.last).all()
        ages = np.concatenate([np.arange(length) for length in steps.lengths])
        assert steps.observation[:, 0].tolist() == ages.tolist()
        assert steps.final_observation[:, 0].tolist() == steps.lengths.tolist()
        sums = [part.sum().item() for part in steps.reward.split(steps.lengths.tolist())]
        assert sorted(delivery.episodes) == sorted(zip(sums, steps.lengths, strict=True))
        assert min(map(len, by_lane(delivery.batches[0], "reward"))) >= 6


def test_whole_episodes_that_never_end_are_refused_with_the_fix():
    learner, sampler = parts("Endless", sampling={"whole_episodes": True, "episode_limit": 50})
    with pytest.raises(TrainingError, match="max_episode_steps"):
        sampler.sample(learner.snapshot(), 5)


def test_memory_is_carried_across_fragments_and_cleared_at_an_episodes_end():
    learner, sampler = parts("Counting", policy={"memory": 4})
    memories = [sampler.sample(learner.snapshot(), 1).batches[0].memory for _ in range(5)]
    assert [bool(memory.any()) for memory in memories] == [False, True, True, False, True]


def test_no_seed_occurs_twice_across_runs_attempts_and_workers():
    drawn = []
    for seeds in (Seeds(seed, attempt) for seed in (0, 1) for attempt in (0, 1)):
        drawn.append(seeds.minibatches())
        for worker in range(100):
            drawn += [seeds.actions(worker), seeds.global_generators(worker)]
            drawn += itertools.islice(seeds.environments(worker, stride=16), 16)
    assert len(set(drawn)) == len(drawn)


@given(seed=st.integers(0, 2**63 - 1), worker=st.integers(0, 10**6))
def test_a_workers_seeds_are_consecutive_and_fit_an_int32(seed, worker):
    drawn = list(itertools.islice(Seeds(seed, 0).environments(worker, stride=65_536), 65_536))
    assert drawn == list(range(drawn[0], drawn[0] + 65_536)) and 0 <= drawn[0] < drawn[-1] < 2**31
