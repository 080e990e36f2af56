"""Nested spaces, masks, images and a user's network, from the sampler to the learner."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.learning.scoring import score
from dist_pg.policies.exported_policy import ExportedPolicy
from dist_pg.policies.loaded_policy import Policy
from dist_pg.spaces import Spaces
from tests.support import learn, main, metrics, on_cpu, parts, shake

shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
bounds = st.sampled_from([(-1, 1), (0, 100), (-np.inf, np.inf), (2, np.inf), (-np.inf, 0), (3, 3)])
leaves = st.one_of(
    st.builds(
        lambda ends, shape, dtype: Box(*ends, shape, dtype),
        bounds,
        shapes,
        st.sampled_from([np.float32, np.float64]),
    ),
    st.builds(Box, st.just(0), st.just(9), shapes, st.sampled_from([np.uint8, np.int32])),
    st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(MultiBinary, st.integers(1, 3) | st.just([2, 2])),
    st.sampled_from([([2, 3], [-1, 4]), ([[1, 4], [2, 2]], None)]).map(
        lambda pair: MultiDiscrete(pair[0], start=pair[1], dtype=np.int32)
    ),
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("zam"), inner, min_size=1).map(
            lambda d: Dict([*d.items()])
        )
    ),
    max_leaves=4,
)
policies = st.fixed_dictionaries(
    {"memory": st.sampled_from([0, 3]), "std": st.sampled_from(["trainable", "state-dependent"])}
)


def on_spaces(observation, action, **settings):
    return parts(
        "AnySpaces", env_kwargs={"spaces": Spaces(observation, action).to_json()}, **settings
    )


@given(observation=nested, action=nested, policy=policies)
def test_actions_are_in_their_space_and_as_likely_in_worker_and_learner(
    observation, action, policy
):
    """The environment itself checks each of the worker's actions."""
    learner, sampler = on_spaces(observation, action, policy={"hidden": [8], **policy})
    shake(main(learner).networks, size=0.1)
    batch = sampler.sample(learner.snapshot(), 6).batches[0]
    scored = score(main(learner).networks, on_cpu(batch), learner.config, gamma=0.9)
    assert scored.log_ratio.abs().max() < 1e-3
    learner.update([batch])

    spaces = Spaces(observation, action)
    assert Spaces.from_json(spaces.to_json()) == spaces
    observation.seed(0)
    seen, loaded = observation.sample(), Policy(main(learner).networks, spaces)
    chosen = loaded.act(seen)
    assert action.contains(chosen)
    assert action.contains(loaded.act(seen, deterministic=False))
    deployed = ExportedPolicy(main(learner).networks.actor, spaces)
    inputs = list(deployed.example(1))
    for index, leaf in enumerate(spaces.observations.leaves):
        inputs[index][0] = torch.tensor(np.array(leaf.pick(seen)))
    with torch.no_grad():
        for leaf, output in zip(spaces.actions.leaves, deployed(*inputs), strict=False):
            np.testing.assert_allclose(output[0], leaf.pick(chosen), atol=1e-5)


@pytest.mark.parametrize(
    ("space", "expected"), [(MultiDiscrete([2, 3]), -1.7918), (MultiBinary(3), -2.0794)]
)
def test_uniform_log_probabilities(space, expected):
    learner, sampler = on_spaces(Discrete(1), space)
    main(learner).networks.actor.mlp.layers[-1][0].data.zero_()
    assert sampler.sample(learner.snapshot(), 9).batches[0].log_prob == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("update", ["clip", "trpo"])
@pytest.mark.parametrize("custom", ["observation", "method", "info"])
def test_masked_actions_are_never_taken_and_the_rest_are_learned(custom, update):
    settings = {"action_mask": "info" if custom == "info" else "auto", "update": update}
    result = learn("Masked", env_kwargs={"custom": custom}, steps=1500, lr=0.02, **settings)
    assert metrics(result.run_dir)[0]["policy/entropy"] == pytest.approx(math.log(2), abs=0.01)
    policy, key = dist_pg.load(result.run_dir), "x" if custom == "observation" else "observation"
    assert policy.act({key: [1], "action_mask": [1, 0, 0, 1]}) == 3
    assert policy.act({key: [1], "action_mask": [0, 1, 0, 0]}) == 1


def test_a_cnn_learns_from_pictures():
    result = learn("Bars", steps=2500, lr=2e-3, **{"learner.passes": 4})
    assert result.return_mean > 0.9


@pytest.mark.parametrize("shape", [(20, 24), (3, 20, 24), (20, 24, 3), (2, 64, 70, 3)], ids=str)
def test_any_layout_of_an_image_gets_a_cnn_with_the_right_channels(shape):
    space = Dict(camera=Box(0, 255, shape, np.uint8), speed=Box(-1, 1, (2,)))
    learner, sampler = on_spaces(space, Discrete(2), policy={"memory": 2})
    first = next(
        m for m in main(learner).networks.actor.modules() if isinstance(m, torch.nn.Conv2d)
    )
    assert first.in_channels == math.prod(side for side in shape if side < 16)
    found = learner.update([sampler.sample(learner.snapshot(), 3).batches[0]])
    assert found["policy/kl_to_behavior"] < 1e-6


MY_NET = """
import torch

class Net(torch.nn.Sequential):
    def __init__(self, shape, width):
        super().__init__(torch.nn.Linear(*shape, width), torch.nn.Dropout(), torch.nn.Tanh())
        self.unused = torch.nn.Parameter(torch.ones(1))
        self[0].bias.requires_grad_(False)
"""


@pytest.mark.parametrize("update", ["clip", "natural"])
def test_a_users_network_is_trained_in_both_actor_and_critic(update):
    Path("my_net.py").write_text(MY_NET)
    policy = {"network": "my_net:Net", "network_kwargs": {"width": 5}, "hidden": []}
    learner, sampler = parts("Ragged", policy=policy, update=update)
    before = learner.state().part("networks")
    for _ in range(2):
        learner.update([sampler.sample(learner.snapshot(), 16).batches[0]])
    after = learner.state().part("networks")
    for side in ("actor", "critic"):
        weight, bias = (f"{side}.encoder.network.0.{name}" for name in ("weight", "bias"))
        assert not torch.equal(before[weight], after[weight])
        assert torch.equal(before[bias], after[bias])
