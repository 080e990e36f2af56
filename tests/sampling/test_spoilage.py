"""A rare NaN costs its episode, and nothing else."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.process import user_code
from dist_pg.sampling import spoilage
from tests.support import learn, metrics, on_cpu, parts
from tests.toys import Toy


class Glitching(Toy):
    """Episodes of 6 steps. It shows its age and whether this episode has or will have a fault."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, field, at, share):
        self.field, self.at, self.share = field, at, share

    def observe(self):
        if self.age == 0:
            self.is_doomed = self.np_random.random() < self.share
        is_bad = self.is_doomed and self.age == self.at and self.field == "observation"
        return np.float32([np.nan if is_bad else self.age, self.is_doomed])

    def act(self, action):
        is_bad = self.is_doomed and self.age == max(self.at, 1) and self.field == "reward"
        return -np.inf if is_bad else 1.0, self.age == 6


def glitching_vector(num_envs, mode, **options):
    makers = [lambda: Glitching(**options)] * num_envs
    return gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)


@given(
    field=st.sampled_from(["observation", "reward"]),
    at=st.integers(0, 6),
    mode=st.sampled_from([None, "NextStep", "SameStep"]),
    whole_episodes=st.booleans(),
    fragment=st.integers(1, 20),
)
def test_no_batch_holds_the_part_of_an_episode_that_has_its_fault(
    field, at, mode, whole_episodes, fragment
):
    kwargs = {"field": field, "at": at, "share": 0.3} | ({"mode": mode} if mode else {})
    name = user_code.name_of(glitching_vector if mode else Glitching)
    learner, sampler = parts(
        name, env_kwargs=kwargs, policy={"memory": 2}, sampling={"whole_episodes": whole_episodes}
    )
    spoiled = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spoilage, "_LEAST_EXCESS", np.inf)
        for _ in range(60 // fragment):
            delivery = sampler.sample(learner.snapshot(), fragment)
            spoiled, steps = (
                spoiled + delivery.spoiled_episodes,
                on_cpu(delivery.batches[0]),
            )
            age, is_doomed = steps.observation.T
            assert set(delivery.episodes) <= {(6, 6)} and (steps.reward == 1).all()
            assert (steps.final_observation[:, 0] == age[steps.last] + 1).all()
            assert (age.roll(-1) == age + 1)[~steps.last].all()
            assert (age == steps.age).all()
            assert not steps.memory[age[steps.last.roll(1)] == 0].any()
            # Of a doomed episode, only a start that an earlier batch has already taken.
            assert not (is_doomed.bool() & ((age + 1 >= at) | whole_episodes)).any()
    assert spoiled


def test_the_run_goes_on_counts_them_and_says_so_once(capfd):
    kwargs = {"field": "observation", "at": 3, "share": 0.02}
    result = learn(Glitching, env_kwargs=kwargs, steps=6000)
    assert result.return_mean == 6
    assert 8 < metrics(result.run_dir)[-1]["episode/spoiled"] < 40
    assert capfd.readouterr().err.count("observation is not finite") == 1


class OnAFeed(Toy):
    """All of them meet the same gap, by their own count of steps."""

    clock = 0

    def __init__(self, gap):
        self.gap = range(20, 20 + gap)

    def act(self, action):
        self.clock += 1
        return np.nan if self.clock in self.gap else 1.0, self.age == 6


def on_one_feed(num_envs, gap):
    return gymnasium.vector.SyncVectorEnv([lambda: OnAFeed(gap)] * num_envs)


@pytest.mark.parametrize("env", [OnAFeed, on_one_feed])
@pytest.mark.parametrize("gap", [1, 100])
def test_a_burst_in_every_environment_at_once_costs_only_its_episodes(env, gap):
    result = learn(env, env_kwargs={"gap": gap}, steps=1024, **{"sampling.envs_per_worker": 16})
    assert result.return_mean == 6
    assert metrics(result.run_dir)[-1]["episode/spoiled"] >= 16


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [(OnAFeed, {"gap": 10**9}), (Glitching, {"field": "reward", "at": 3, "share": 0.6})],
)
def test_faults_that_go_on_end_the_run(env, kwargs):
    with pytest.raises(dist_pg.TrainingError, match="too often"):
        learn(env, env_kwargs=kwargs)


def test_a_vector_environment_that_stays_broken_ends_the_run(monkeypatch):
    monkeypatch.setattr(spoilage, "_LONGEST_SPOILED_STEPS", 100)

    def make(num_envs):
        return gymnasium.make_vec("Poisoned-v0", num_envs, "sync", field="reward")

    with pytest.raises(dist_pg.TrainingError, match="That episode does not end"):
        learn(make)
