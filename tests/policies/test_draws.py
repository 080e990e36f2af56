"""Each copy of a policy has draws of its own, and a run's seed decides them."""

import copy
import pickle
import random

import gymnasium
import pytest
from gymnasium.spaces import Discrete

import dist_pg
from tests.support import learn


def draws(policy):
    return tuple(int(policy.act(0, deterministic=False)) for _ in range(24))


class Table(gymnasium.Env):
    observation_space, action_space, rival = Discrete(1), Discrete(8), None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {}


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_opponents_draw_apart_and_the_seed_repeats_them(is_vectorized):
    def moves(seed):
        played = {}

        class Game(Table):
            def step(self, action):
                if self.rival and self not in played:
                    played[self] = draws(self.rival)
                return super().step(action)

        def many(num_envs):
            return gymnasium.vector.SyncVectorEnv([Game] * num_envs)

        callbacks = [lambda run: run.set_env(rival=run.policy())]
        learn(many if is_vectorized else Game, steps=128, seed=seed, lr=0, callbacks=callbacks)
        return list(played.values())

    first = moves(seed=1)
    assert first == moves(seed=1)
    assert len({*first, *moves(seed=2)}) == 8


def test_a_copy_draws_apart_unless_its_user_gave_the_seed():
    run = learn(Table, steps=64)
    policy, before = dist_pg.load(run), random.getstate()
    draws(policy)
    twins = [copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), dist_pg.load(run), policy]
    assert len(set(map(draws, twins))) == 4 and random.getstate() == before
    policy.reset(seed=5)
    assert draws(copy.deepcopy(policy)) == draws(policy)
