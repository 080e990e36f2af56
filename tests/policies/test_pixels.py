"""Images stay bytes until a network reads them, and the two networks can share their CNN."""

import copy
import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.config import PolicyConfig
from dist_pg.learning.assessment import assess
from dist_pg.learning.scoring import score
from dist_pg.policies import unpacking
from dist_pg.policies.networks import Actor
from dist_pg.process import user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.leaves import stack
from tests.support import learn, main, on_cpu, parts, shake
from tests.toys import Bars

LEAVES = [
    Box(0, 255, (17, 19), np.uint8),
    Box(0, 255, (3, 16, 16), np.uint8),
    Box(0, 1, (16, 16, 1)),
    Box(-9, 9, (3,)),
    Discrete(5),
]


@given(leaves=st.lists(st.sampled_from(LEAVES), min_size=1, max_size=4), count=st.integers(1, 3))
def test_rows_unpack_to_the_features_and_take_one_byte_for_each_pixel(leaves, count):
    space = Dict({str(key): leaf for key, leaf in enumerate(copy.deepcopy(leaves))}, seed=0)
    spaces, observations = Spaces(space, Discrete(2)), [space.sample() for _ in range(count)]
    rows = spaces.rows.pack_batch(stack(space, observations))
    np.testing.assert_array_equal(rows, [spaces.rows.pack(each) for each in observations])
    features = unpacking.features(torch.tensor(rows), spaces.rows)
    np.testing.assert_array_equal(features, spaces.observations.encode_batch(observations))
    pixels = sum(np.prod(leaf.shape) for leaf in leaves if leaf.dtype == np.uint8)
    assert rows[0].nbytes == pixels + 4 * (spaces.features - pixels)


class Gauged(Bars):
    observation_space = Dict(picture=Bars.observation_space, gauge=Box(0, 99, (1,)))

    def __init__(self, gauge=50.0, scale=1):
        self.gauge, self.scale = gauge, scale

    def observe(self):
        gauge = np.float32([self.gauge + self.np_random.normal()])
        return {"picture": super().observe() * self.scale, "gauge": gauge}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("memory", [0, 4])
def test_bytes_score_as_floats_do_and_stay_bytes_in_the_replay(shared, memory):
    learner, sampler = parts(
        user_code.name_of(Gauged), policy={"shared_encoder": shared, "memory": memory}
    )
    networks, batch = main(learner).networks, sampler.sample(learner.snapshot(), 40).batches[0]
    learner.update([batch])
    assert main(learner).replay.usable(1, 9)[0][0].observation.dtype == torch.uint8
    assert networks.actor.normalizer.shift[0].item() == pytest.approx(50, abs=0.3)
    shake(networks, 0.05)
    steps = on_cpu(batch)
    as_floats = dataclasses.replace(
        steps,
        observation=networks.actor.visible(steps.observation),
        final_observation=networks.actor.visible(steps.final_observation),
    )
    ours, plain = (score(networks, each, learner.config, gamma=0.9) for each in (steps, as_floats))
    for name in ("start_log_prob", "value", "value_target"):
        torch.testing.assert_close(getattr(ours, name), getattr(plain, name), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("remembering", [{"memory": 4}, {"history": 2}])
def test_with_a_memory_the_cnn_sees_each_image_once_and_few_at_a_time(remembering, monkeypatch):
    monkeypatch.setattr("dist_pg.policies.networks._FLOATS_ON_A_CPU", 0)
    learner, sampler = parts("Bars", policy=remembering)
    networks, seen = main(learner).networks, []
    batch = on_cpu(sampler.sample(learner.snapshot(), 40).batches[0])
    networks.actor.encoder.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    found = assess(networks, batch)
    assert sum(seen) == batch.steps > max(seen) == 16
    log_prob = networks.actor.distribution.log_prob(found.output, batch.action)
    torch.testing.assert_close(log_prob, batch.log_prob)


def test_the_critics_error_alone_trains_a_shared_encoder_as_autograd_says():
    learner, sampler = parts("Bars", **{"learner.exploration": 0})
    networks, steps = (
        main(learner).networks,
        on_cpu(sampler.sample(learner.snapshot(), 8).batches[0]),
    )
    shake(networks, 0.1)
    update = main(learner).prepare([steps], learner.config, version=0, env_steps=0).update
    assert networks.critic.encoder is None
    update.gradient(coefficient=torch.zeros(steps.steps))
    encoded = networks.actor.encoder(steps.observation / 51)
    features = networks.critic.features(encoded, steps.observation, steps.age)
    value = networks.critic(features, steps.age)
    weights = list(networks.actor.encoder.parameters())
    error = (value - update.scored.value_target) / networks.critic.normalizer.scale
    expected = torch.autograd.grad(error.square().mean() / 4, weights)
    for weight, gradient in zip(weights, expected, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=1e-5, rtol=1e-3)
    assert not main(learner).optimizers["critic"].gradient.any()


@pytest.mark.parametrize("shared", [False, True])
def test_it_learns_from_pictures_and_knows_what_it_will_earn(shared):
    result = learn("Bars", steps=5000, policy={"shared_encoder": shared})
    picture = np.zeros((16, 16, 1), np.uint8)
    picture[3] = 255
    assert result.return_mean > 0.9
    assert dist_pg.load(result).value(picture) == pytest.approx(1, abs=0.2)


def test_bytes_lose_the_mean_of_all_images_so_far():
    learner, sampler = parts(user_code.name_of(Gauged))
    actor, pictures = main(learner).networks.actor, []
    for fragment in (3, 20, 9):
        batch = sampler.sample(learner.snapshot(), fragment).batches[0]
        main(learner).networks.update_normalizers(rows := on_cpu(batch).observation)
        pictures.append(rows[:, 4:].numpy())  # after the gauge's four bytes
    mean = np.concatenate(pictures).mean(0)
    expected = (pictures[-1] - mean) / 51
    np.testing.assert_allclose(actor.normalize(rows)[:, 1:], expected, atol=1e-5)


@pytest.mark.parametrize("channel_axis", [1, 3])
def test_each_channel_is_scaled_by_how_far_it_moves_and_only_to_avoid_clipping(channel_axis):
    def images(*peaks):
        """One in four has a spot, on a background that is bright in the first channel."""
        stacked = np.zeros((4, 16, 16, 3), np.uint8) + np.uint8([200, 0, 0])
        stacked[0, 5, 5] += np.uint8(peaks)
        return np.moveaxis(stacked, 3, channel_axis)

    spaces = Spaces(Box(0, 255, images(0, 0, 0).shape[1:], np.uint8), Discrete(2))
    actor = Actor(spaces, PolicyConfig())

    def spot_after(*peaks):
        rows = torch.tensor(spaces.rows.pack_batch(images(*peaks)))
        actor.update_normalizer(rows)
        inputs = actor.normalize(rows).reshape(images(*peaks).shape).movedim(channel_axis, 3)
        return (inputs[0, 5, 5] - inputs[1, 5, 5]).tolist()

    assert spot_after(4, 0, 255) == pytest.approx([4 / 1.2, 0, 5], abs=1e-3)
    assert spot_after(5, 0, 51) == pytest.approx([5 / 1.2, 0, 1], abs=1e-3)
    assert spot_after(4, 120, 51) == pytest.approx([4 / 1.2, 120 / 44, 1], abs=1e-3)


class Faint(Bars):
    def observe(self):
        return super().observe() // 255


def test_it_learns_from_small_codes_in_a_space_of_whole_bytes():
    assert learn(Faint, steps=2500, lr=2e-3, **{"learner.passes": 4}).return_mean > 0.9


def test_what_a_byte_cannot_hold_is_refused():
    with pytest.raises(dist_pg.InputError, match="give the space a float type"):
        learn(Gauged, env_kwargs={"scale": 0.5})
    with pytest.raises(dist_pg.TrainingError, match="observation is not finite"):
        learn(lambda: Gauged(gauge=np.nan))
    with pytest.raises(dist_pg.InputError, match="needs an image"):
        learn("CartPole-v1", policy={"shared_encoder": True})


@pytest.mark.slow
def test_a_sampler_of_images_does_not_grow():
    """In a new process, whose heap has no room to spare. A leak took 80 MB a batch."""
    script = """
import psutil
from tests.support import parts
learner, sampler = parts("envpool:Pong-v5", **{"sampling.envs_per_worker": 32})
for _ in range(12):
    sampler.sample(learner.snapshot(), 32)
    print(psutil.Process().memory_info().rss / 1e6)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    megabytes = [float(line) for line in printed.split()]
    assert megabytes[-1] - megabytes[3] < 150


@pytest.mark.slow
def test_pong_trains_from_envpool_and_raw_frames_get_advice(command):
    result = learn("envpool:Pong-v5", steps=128)
    assert dist_pg.evaluate(result, 1).return_mean <= -19
    (advice,) = command("check", "ale_py:ALE/Pong-v5", "--json").json["warnings"][:1]
    assert "envpool:Pong-v5" in advice and "AtariPreprocessing" in advice
