import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.learning import fast_path
from dist_pg.learning.assessment import assess
from dist_pg.learning.scoring import score
from dist_pg.policies.memory import histories
from dist_pg.spaces import Spaces
from tests.networks import SmallNetwork
from tests.support import learn, main, on_cpu, parts, shake

OBSERVATIONS = {
    "plain": (Dict(place=Box(-1, 1, (2,)), room=Discrete(3)), {}),
    "with a memory": (Box(-1, 1, (2,)), {"policy.memory": 3}),
    "with a key for the critic": (
        Dict(a=Box(-1, 1, (2,)), b=Box(-1, 1, (1,))),
        {"policy.critic_only": "a"},
    ),
    "pixels": (Box(0, 255, (16, 16), np.uint8), {}),
    "an own network": (Box(-1, 1, (2,)), {"policy.network": SmallNetwork, "policy.memory": 2}),
}


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(1, 4))
def test_histories_are_those_of_a_plain_loop(lengths, frames):
    inputs, start = torch.rand(sum(lengths), 2), torch.rand(len(lengths), frames * 2)
    expected = []
    for rows, history in zip(inputs.split(lengths), start, strict=True):
        for row in rows:
            expected.append(history)
            history = torch.cat([history[2:], row])
    assert histories(inputs, np.array(lengths), start).equal(torch.stack(expected))


@pytest.mark.parametrize("case", OBSERVATIONS)
def test_workers_and_the_learner_agree_across_fragments(case):
    observation, settings = OBSERVATIONS[case]
    spaces = {"spaces": Spaces(observation, Box(-1, 1, (2,))).to_json()}
    learner, sampler = parts("AnySpaces", env_kwargs=spaces, **settings, **{"policy.history": 4})
    shake(networks := main(learner).networks, size=0.1)
    learner.update(sampler.sample(learner.snapshot(), 16).batches)
    first, second = (on_cpu(sampler.sample(learner.snapshot(), 2).batches[0]) for _ in range(2))
    assert score(networks, second, learner.config, gamma=0.9).log_ratio.abs().max() < 1e-3
    goes_on = (second.age[second.opens_lane] > 0).numpy()
    handed_on = assess(networks, first).last_memory[first.opens_lane.roll(-1)[first.last]]
    taken = second.memory[second.opens_lane[second.last.roll(1)]]
    np.testing.assert_allclose(handed_on[goes_on], taken[goes_on], atol=1e-4)
    assert goes_on.any() and taken.any()
    assert fast_path.serves(networks.actor, learner.config) == (
        case not in ("pixels", "an own network")
    )


def test_the_saved_policy_and_its_onnx_file_see_just_so_many_observations(command):
    result = learn("Pendulum-v1", steps=64, policy={"history": 3})
    policy, seen = dist_pg.load(result), np.random.default_rng(0).uniform(-1, 1, (6, 3)).astype("f")

    def last_action(observations):
        policy.reset()
        return [policy.act(each) for each in observations][-1]

    assert last_action(seen) == last_action(seen[-3:]) != last_action(seen[-2:])
    session = onnxruntime.InferenceSession(command("export", result.run_dir, "--json").json["path"])
    memory = np.zeros((1, 6), np.float32)
    for each in seen:
        action, memory = session.run(None, {"observation": each[None], "memory": memory})
    np.testing.assert_allclose(action[0], last_action(seen), atol=1e-5)
