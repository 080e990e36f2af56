"""What is trained is what is served, though a wrapper normalizes."""

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd

import dist_pg
from dist_pg.envs import finding
from dist_pg.process.user_code import name_of
from tests.support import learn, newest
from tests.toys import Toy


class Dial(Toy):
    """Shows 500 or 501, and pays 7 for saying which."""

    def observe(self):
        self.bit = self.np_random.integers(2)
        return np.float32([500 + self.bit])

    def act(self, action):
        return 7.0 * (action == self.bit), True


def dials(num_envs):
    return gymnasium.vector.SyncVectorEnv([Dial] * num_envs)


class Renamed(NormalizeObservation):
    pass


class Clipping(NormalizeObservation):
    def observation(self, observation):
        return super().observation(observation).clip(-5, 5)


class Switched(gymnasium.vector.VectorWrapper):
    """It has the switches of Stable-Baselines3's VecNormalize."""

    def __init__(self, env):
        super().__init__(env)
        self.norm_obs, self.norm_reward, self.ret_rms = True, True, RunningMeanStd()

    def step(self, actions):
        observation, reward, *rest = self.env.step(actions)
        return observation - 500 * self.norm_obs, reward / (1 + self.norm_reward), *rest


class Unswitched(gymnasium.vector.VectorWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.ret_rms = RunningMeanStd()


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env, rate=0.1):
        super().__init__(env)
        self.mean, self.rate = np.float32([400]), rate

    def observation(self, observation):
        self.mean += self.rate * (observation - self.mean)
        return observation - self.mean


def centred_in_processes(num_envs):
    return gymnasium.vector.AsyncVectorEnv([lambda: Centred(Dial())] * num_envs, context="fork")


@pytest.mark.parametrize(
    ("env", "wrappers"),
    [
        (Dial, [Renamed, "NormalizeReward", "FlattenObservation", "RecordEpisodeStatistics"]),
        (dials, ["NormalizeReward", "NormalizeObservation"]),
        (dials, [Switched]),
    ],
)
def test_the_policy_reads_raw_values_and_returns_are_raw(env, wrappers):
    result = learn(env, wrappers=wrappers, steps=3000)
    assert dist_pg.load(result).act_batch([[500.0], [501.0]]).tolist() == [0, 1]
    assert dist_pg.evaluate(result).return_mean == 7 == pytest.approx(result.return_mean, abs=1)


def clipped(env):
    space = env.observation_space
    return gymnasium.wrappers.TransformObservation(env, lambda x: x.clip(-10, 10), space)


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        (Dial, [NormalizeObservation, clipped], "TransformObservation may rely on .* NormalizeObs"),
        (Dial, [NormalizeReward, {"ClipReward": {"max_reward": 5}}], "ClipReward may rely"),
        (Dial, [Clipping], "Clipping, a NormalizeObservation"),
        (dials, [Unswitched], "Unswitched normalizes"),
        (Dial, [Centred], "Centred normalizes by running statistics"),
        (centred_in_processes, [], "Centred normalizes by running statistics"),
    ],
)
def test_where_raw_values_would_not_do_it_is_refused_by_name(env, wrappers, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(env, wrappers=wrappers, steps=64)


def test_a_mean_that_never_moves_is_part_of_the_task():
    result = learn(Dial, wrappers=[{Centred: {"rate": 0}}], steps=64)
    assert newest(result.run_dir).actor_weights()["normalizer.shift"] == pytest.approx(
        100.5, abs=0.3
    )


class Shop(Toy):
    """Its draws go on from one episode to the next, and it keeps books that change nothing."""

    def __init__(self):
        self.customers, self.stats, self.mean_sale = np.random.default_rng(1), {"sold": 0}, 0.0

    def observe(self):
        return self.customers.random(1, np.float32)

    def act(self, action):
        self.stats["sold"] += 1
        self.mean_sale += (action - self.mean_sale) / self.stats["sold"]
        return float(action), True


def shops_in_processes(num_envs):
    return gymnasium.vector.AsyncVectorEnv([Shop] * num_envs, context="fork")


@pytest.mark.parametrize("env", [Shop, shops_in_processes])
def test_statistics_that_change_nothing_are_no_normalizer(env):
    assert finding.find(name_of(env), {}).bypassed == ()


def test_beside_those_it_is_the_normalizer_that_is_named():
    with pytest.raises(dist_pg.InputError, match="Centred normalizes"):
        learn(Shop, wrappers=[Centred], steps=64)
