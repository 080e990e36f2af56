"""What is too large to use is refused in one line, before it takes any memory."""

import tracemalloc

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError
from dist_pg.policies.networks import ActorCritic
from dist_pg.spaces import Spaces
from tests.support import learn

SMALL = Discrete(2)
HUGE = [
    Discrete(10**9),
    MultiBinary(10**8),
    MultiBinary([10**5, 10**5]),
    MultiDiscrete([2**62] * 4),
    Dict(a=Tuple([Discrete(900_000)] * 12)),
]


def refusal(work):
    tracemalloc.start()
    try:
        with pytest.raises(InputError) as raised:
            work()
        assert tracemalloc.get_traced_memory()[1] < 50e6 and "\n" not in str(raised.value)
    finally:
        tracemalloc.stop()
    return str(raised.value)


def train_on(observation, action, **settings):
    class Env(gymnasium.Env):
        observation_space, action_space = observation, action

    return refusal(lambda: learn(Env, **settings))


@pytest.mark.parametrize("space", HUGE, ids=lambda space: str(space)[:30])
def test_a_huge_space(space):
    assert "limit is 10,000,000" in train_on(space, SMALL)
    assert "limit is 1,000,000" in train_on(SMALL, space)


def test_one_large_choice_among_many_small_ones():
    assert "counted as the largest" in train_on(SMALL, MultiDiscrete([50_000] + [2] * 5_000))


def test_an_action_whose_logits_would_not_fit_the_replay():
    assert "900,000 values would need" in train_on(SMALL, Discrete(900_000), learner={"window": 16})


@pytest.mark.parametrize(
    ("observation", "policy", "owner"),
    [
        (SMALL, {"hidden": [16384, 16384]}, "The actor"),
        (SMALL, {"critic_hidden": [4096] * 8}, "The critic"),
        (Discrete(10**4), {"memory": 4096}, "The actor"),
    ],
)
def test_a_huge_network_in_settings_or_in_a_checkpoint(observation, policy, owner):
    assert train_on(observation, SMALL, policy=policy).startswith(f"{owner} would have")
    spaces, stored = Spaces(observation, SMALL), PolicyConfig(**policy)
    assert "limit is 100,000,000" in refusal(lambda: ActorCritic(spaces, stored, seed=0))


def test_a_range_that_float32_would_flatten():
    clock = Box(1.7e9, 1.7e9 + 60, (1,), np.float64)
    assert "observation.clock has a narrow range" in train_on(Dict(clock=clock), SMALL)


def test_an_image_that_no_cnn_could_take():
    spaces = Spaces(Box(0, 255, (16, 50_000), np.uint8), SMALL)
    assert "Make the image smaller" in refusal(lambda: ActorCritic(spaces, PolicyConfig(), seed=0))


@pytest.mark.parametrize("role", ["observation", "action"])
def test_a_stored_space_that_only_claims_to_be_huge(role):
    stored = Spaces(Box(0, 1, (1,)), Box(0, 1, (1,))).to_json()
    box = stored[role] | {"shape": [3000, 3000]}
    for claim in (box | {"shape": [10**6] * 2}, {"type": "Tuple", "items": [box] * 1000}):
        assert "limit is" in refusal(lambda: Spaces.from_json(stored | {role: claim}))  # noqa: B023
