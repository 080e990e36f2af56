"""Gymnasium's vector environments and EnvPool, against known values."""

from types import SimpleNamespace

import envpool
import gymnasium
import numpy as np
import pytest
import torch

import dist_pg
from dist_pg.envs import finding
from dist_pg.envs.kinds.env_pool import EnvPoolEnvs
from dist_pg.envs.protocol import Share
from dist_pg.learning.scoring import score
from dist_pg.process.user_code import name_of
from tests.simulators import Clock, clocks
from tests.support import by_time, learn, main, metrics, on_cpu, parts, shake

CLOCKS, TENSORS = "tests.simulators:clocks", "tests.simulators:TensorClocks"
MODES = [(CLOCKS, {"mode": mode}) for mode in ("NextStep", "SameStep", "Disabled")]
KEPT = [(TENSORS, {"final_key": key}) for key in ("final_obs", "final_observation")]
LOST = [(TENSORS, {})]


def sampled(name, kwargs, fragments, **settings):
    learner, sampler = parts(name, env_kwargs=kwargs, **settings)
    deliveries = [sampler.sample(learner.snapshot(), fragment) for fragment in fragments]
    sampler.close()
    return deliveries, [on_cpu(each.batches[0]) for each in deliveries]


@pytest.mark.parametrize(("name", "kwargs"), [*MODES, *KEPT, *LOST])
def test_every_step_is_a_real_one_and_each_segment_has_its_own_last_observation(name, kwargs):
    fragments = [1, 2, 3, 1, 1, 7, 20]
    deliveries, steps = sampled(name, kwargs, fragments)
    for fragment, each, delivery in zip(fragments, steps, deliveries, strict=True):
        assert 4 * fragment <= each.steps == delivery.steps < 4 * fragment + 4
        assert (each.reward == 1).all()  # A reset step earns 0.
        age = each.observation[:, 0]
        assert (age.roll(-1) == age + 1)[~each.last].all()
        expected = age[each.last] + 1
        if (name, kwargs) in LOST:
            expected -= each.truncated[each.last].float()
        assert torch.equal(each.final_observation[:, 0], expected)
    episodes = {episode for delivery in deliveries for episode in delivery.episodes}
    assert episodes == {(length, length) for length in (3, 4, 5, 6)}


@pytest.mark.parametrize(("name", "kwargs"), [*MODES, *KEPT[:1], *LOST])
def test_a_time_limit_is_bootstrapped_so_a_reward_of_1_for_ever_is_worth_5(name, kwargs):
    kwargs = kwargs | {"blind": True} | ({"ends": "truncated"} if name == CLOCKS else {})
    result = learn(name, env_kwargs=kwargs, gamma=0.8, steps=64 * 60)
    observation = [1.0] if name == CLOCKS else {"age": [1.0]}
    assert dist_pg.load(result).value(observation) == pytest.approx(5, abs=0.05)


@pytest.mark.parametrize(("name", "kwargs"), MODES)
def test_a_true_end_is_not_bootstrapped(name, kwargs):
    result = learn(name, env_kwargs=kwargs | {"length": 3}, gamma=0.5, steps=64 * 100)
    values = [dist_pg.load(result).value([age]) for age in range(3)]
    assert values == pytest.approx([1.75, 1.5, 1], abs=0.05)


@pytest.mark.parametrize(("name", "kwargs"), [*MODES, *LOST])
def test_whole_episodes_start_at_their_start_though_no_lane_can_wait(name, kwargs):
    deliveries, steps = sampled(name, kwargs, [4, 1, 5], sampling={"whole_episodes": True})
    for delivery, each in zip(deliveries, steps, strict=True):
        assert not each.observation[each.last.roll(1), 0].any()
        assert sorted(each.lengths) == sorted(length for _, length in delivery.episodes)


@pytest.mark.parametrize(("name", "kwargs"), [*MODES, *LOST])
def test_infos_are_means_over_the_real_steps(name, kwargs):
    (delivery,), (steps,) = sampled(name, kwargs, [30])
    assert delivery.infos == {"info/age": ((steps.observation + 1).sum(), steps.steps)}


def test_memory_is_empty_at_the_step_after_a_reset_step():
    learner, sampler = parts(CLOCKS, policy={"memory": 4})
    shake(main(learner).networks)  # so that the memory bears on the action
    for fragment in (3, 1, 4, 9):
        [batch] = sampler.sample(learner.snapshot(), fragment).batches
        scored = score(main(learner).networks, on_cpu(batch), learner.config, gamma=0.9)
        assert scored.log_ratio.abs().max() < 1e-6


@pytest.mark.parametrize(
    "name",
    [
        CLOCKS,
        TENSORS,
        pytest.param("tests.simulators:clocks_in_processes", id="async", marks=pytest.mark.slow),
    ],
)
def test_check_set_env_evaluate_resume_and_export(name, command):
    assert command("check", name, "--json").json["backend"] == "vector"
    result = learn(name, steps=64 * 6, callbacks=[lambda run: run.set_env(pay=2.0)])
    last = metrics(result.run_dir)[-1]
    assert last["episode/return"] == 2 * last["episode/length"]
    assert dist_pg.evaluate(result, episodes=3).return_mean == 2 * 3
    assert dist_pg.resume(result, steps=64 * 8, callbacks=[]).return_mean > 1.99 * 3
    assert command("export", result.run_dir).status == 0


def test_a_resize_builds_it_anew_with_what_set_env_gave():
    learner, sampler = parts(CLOCKS)
    sampler.set_env({"pay": 3.0})
    sampler.resize(2)
    batch = sampler.sample(learner.snapshot(), 2).batches[0]
    assert by_time(batch, "reward").tolist() == [[3, 3], [3, 3]]


def test_wrappers_are_gymnasiums_vector_wrappers():
    result = learn(CLOCKS, steps=64, wrappers=[{"ClipReward": {"max_reward": 0.5}}])
    assert dist_pg.evaluate(result, episodes=1).return_mean == 1.5


class WithFinalInfos(gymnasium.vector.VectorEnv):
    """Each step ends an episode well, and `final_info` is as Gymnasium's was before version 1."""

    single_observation_space = single_action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, num_envs):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": "SameStep"}

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.num_envs, int), {"is_success": np.zeros(self.num_envs, bool)}

    def step(self, action):
        observation, info = self.reset()
        info["final_info"] = np.array([{"is_success": True, "score": 3}] * self.num_envs)
        ended = np.ones(self.num_envs, bool)
        return observation, np.ones(self.num_envs), ended, ~ended, info


def test_an_episodes_last_info_may_come_as_a_dict_for_each_environment():
    row = metrics(learn(WithFinalInfos, steps=64).run_dir)[-1]
    assert (row["episode/success"], row["info/score"]) == (1, 3)


class Holding(Clock):
    def __init__(self, num_envs):
        self.num_envs = num_envs


def cart_pool(num_envs, seed=7):
    import envpool

    pool = envpool.make_gymnasium("CartPole-v1", num_envs=num_envs, num_threads=1, seed=seed)
    return gymnasium.vector.VectorWrapper(pool)


def test_a_pool_that_is_seeded_as_it_is_built_gets_the_runs_seed():
    first, again, other = (
        sampled(name_of(cart_pool), {}, [1], seed=seed)[1][0].observation for seed in (0, 0, 1)
    )
    assert torch.equal(first, again) and len(torch.cat([first, other]).unique(dim=0)) == 8


def test_a_simulator_that_does_not_do_as_it_declares_is_stopped():
    def make(num_envs):
        vector = clocks(num_envs, mode="SameStep")
        vector.metadata["autoreset_mode"] = "next_step"
        return vector

    with pytest.raises(dist_pg.InputError, match="another last observation"):
        learn(make, steps=64)


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        (lambda: clocks(2), {}, "needs a parameter num_envs"),
        (lambda num_envs: clocks(2), {}, "Asked for num_envs=1, the function gave 2"),
        (CLOCKS, {"env_kwargs": {"num_envs": 8}}, "Set sampling.envs"),
        (CLOCKS, {"action_mask": "info"}, "has no action_mask"),
        (TENSORS, {"env_kwargs": {"max_episode_steps": 2}}, "by returning truncated"),
        (lambda num_envs: envpool.make_gymnasium("Hex-v1", num_envs=num_envs), {}, "as envpool:"),
        (lambda num_envs: cart_pool(num_envs), {}, "a parameter seed"),
        (lambda num_envs: Holding(num_envs), {}, "Holding is a gymnasium.Env that holds a batch"),
        (
            lambda num_envs: SimpleNamespace(get_observations=None),
            {},
            "RSL-RL.*Give it num_actions",
        ),
        (lambda num_envs: SimpleNamespace(num_envs=1), {}, "Stable-Baselines3.*VectorEnv"),
        (lambda: SimpleNamespace(observation_spec=None), {}, "dm_env"),
        ("envpool:Pong-v6", {}, "Did you mean 'Pong-v5'"),
        ("envpool:CartPole-v1", {"env_kwargs": {"seed": 1}}, "cannot set EnvPool's seed"),
        ("envpool:CartPole-v1", {"wrappers": ["ClipReward"]}, "no wrappers"),
        ("ALE/Breakout-v9", {}, "envpool:Breakout"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(target, settings, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(target, steps=64, **settings)


def test_a_single_environment_that_takes_num_envs_stays_single():
    def make(num_envs=7):
        return Clock(length=num_envs)

    assert learn(make, steps=64).return_mean == 7


def test_envpool_follows_gymnasiums_equations_across_resets_and_cuts():
    found = finding.find("envpool:CartPole-v1", {"max_episode_steps": 12})
    envs, oracle = EnvPoolEnvs(found, Share([4, 5, 6])), gymnasium.make("CartPole-v1").unwrapped
    observation, age, lengths = envs.reset(), np.zeros(3, int), [[], [], []]
    envs.limit_episodes(np.arange(3), np.array([2, 5, 12]))
    for time in range(60):
        action = np.array([time % 2, time % 2, 1])  # The last one falls.
        step, age = envs.step(action), age + 1
        assert step.counted is None
        for lane in range(3):
            oracle.reset()
            oracle.state = observation[lane].astype(np.float64)
            expected, reward, terminated, *_ = oracle.step(action[lane])
            after = step.final_observations.get(lane, step.observation[lane])
            np.testing.assert_allclose(after, expected, atol=1e-5)
            assert (step.reward[lane], step.terminated[lane]) == (reward, terminated)
            if lane in step.final_observations:
                assert np.abs(step.observation[lane]).max() <= 0.05
                lengths[lane].append(age[lane])
                age[lane] = 0
        observation = step.observation
    assert (lengths[0][:3], lengths[1][:3]) == ([2, 12, 12], [5, 12, 12])
    assert max(lengths[2]) < 12


@pytest.mark.slow
def test_envpool_repeats_with_its_seed_and_works_through_the_commands(command):
    target, settings = "envpool:HalfCheetah-v5", {"env_kwargs": {"max_episode_steps": 20}}
    runs = [learn(target, steps=256, seed=seed, **settings) for seed in (1, 1, 2)]
    assert runs[0].return_mean == runs[1].return_mean != runs[2].return_mean
    returns = [dist_pg.evaluate(runs[0], 2, seed=seed).return_mean for seed in (1, 1, 2)]
    assert returns[0] == returns[1] != returns[2]
    assert "info/x_velocity" in metrics(runs[0].run_dir)[-1]
    assert dist_pg.resume(runs[0], steps=320).env_steps == 320
    assert command("config", "envpool:CartPole-v1", "--json").json["steps"] == 200_000  # its preset
    assert command("check", "envpool:CheetahRun-v1", "--json").json["faults"] == []
