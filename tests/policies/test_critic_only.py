"""What only the critic reads: the actor cannot depend on it, and learning gains from it."""

import mlflow.pyfunc
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st

import dist_pg
from dist_pg.config import PolicyConfig
from dist_pg.policies.networks import ActorCritic
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.spaces import Spaces
from dist_pg.tracking import mlflow_model
from tests.simulators import Windy
from tests.support import learn, metrics, newest, shake

PARTS = {
    "a": Box(-1, 1, (2,)),
    "b": Discrete(3),
    "c": Dict(x=Box(-1, 1, (1,)), y=Discrete(2)),
    "d": Box(-1, 1, (3,)),
}
PRIVILEGED = {"policy.critic_only": ["wind"]}


@given(
    hidden=st.sets(st.sampled_from(list(PARTS)), min_size=1, max_size=3),
    memory=st.sampled_from([0, 3]),
    has_camera=st.booleans(),
)
def test_a_nan_in_those_keys_reaches_the_value_and_never_the_action(hidden, memory, has_camera):
    camera = {"camera": Box(0, 255, (16, 16), np.uint8)} if has_camera else {}
    spaces = Spaces(Dict(PARTS | camera, seed=0), Box(-1, 1, (2,)), tuple(hidden))
    config = PolicyConfig(memory=memory, hidden=[8])
    networks, policy = ActorCritic(spaces, config, seed=0), NumpyPolicy(spaces, config)
    shake(networks)
    observation, state = spaces.observation.sample(), np.zeros((1, memory), np.float32)
    clean = spaces.rows.pack(observation)[None]
    poisoned, own = clean.copy(), spaces.features - spaces.of_actor.features
    spaces.rows.reals(poisoned)[:, -own:] = np.nan
    assert own == Spaces(Dict({key: PARTS[key] for key in hidden}), Discrete(2)).features

    policy.adopt(networks.actor.weights())
    without = spaces.of_actor.observations.encode(observation)[None]
    with torch.no_grad():
        expected, _ = networks.actor.output_and_memory(*map(torch.tensor, (without, state)))
        for rows in (clean, poisoned):
            output, _ = networks.actor.output_and_memory(torch.tensor(rows), torch.tensor(state))
            assert torch.equal(output, expected)
            np.testing.assert_allclose(policy.output(rows, state)[0], expected, atol=1e-4)
            features = networks.actor.step(torch.tensor(rows), torch.tensor(state))[0]
            of_critic = networks.critic_features(features, torch.tensor(rows), torch.zeros(1))
            value = networks.critic(of_critic, torch.zeros(1))
            assert value.isnan().item() == (rows is poisoned)


def test_act_the_model_and_onnx_do_not_ask_for_them(command, tmp_path):
    result = learn(Windy, steps=256, **PRIVILEGED)
    policy, cue = dist_pg.load(result), np.float32([[0.3], [-0.5]])
    expected = policy.act_batch({"cue": cue, "wind": cue})
    np.testing.assert_array_equal(policy.act_batch({"cue": cue}), expected)
    np.testing.assert_array_equal(policy.act_batch(cue), expected)
    assert policy.act({"cue": cue[0]}) == policy.act(cue[0]) == pytest.approx(expected[0], abs=1e-6)
    with pytest.raises(dist_pg.InputError, match=r"lacks its part observation\.wind"):
        policy.value({"cue": cue[0]})

    session = onnxruntime.InferenceSession(command("export", result.run_dir, "--json").json["path"])
    np.testing.assert_allclose(session.run(None, {"observation.cue": cue})[0], expected, atol=1e-5)
    mlflow_model.save(newest(result.run_dir), None, [], tmp_path / "model")
    served = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    np.testing.assert_allclose(served.predict({"observation.cue": cue}), expected, atol=1e-5)


class Unaided(Windy):
    """The wind blows all the same, and nobody sees it."""

    def observe(self):
        return super().observe() | {"wind": np.zeros(1, np.float32)}


def test_a_critic_that_sees_the_wind_takes_its_noise_out_of_the_gradient():
    cue = np.linspace(-1, 1, 21, dtype=np.float32)[:, None]
    errors, explained = [], []
    for env in (Windy, Unaided):
        result = learn(
            env, steps=8000, **PRIVILEGED | {"learner.critic_passes": 8, "learner.critic_lr": 0.01}
        )
        errors.append(np.square(dist_pg.load(result).act_batch(cue) - cue).mean())
        explained.append(metrics(result.run_dir)[-1]["critic/explained_variance"])
    assert errors[0] < errors[1] / 5
    assert explained[1] < 0.1 < 0.99 < explained[0]


def test_the_critics_own_moments_are_saved_and_init_from_brings_the_keys():
    first = learn(Windy, steps=640, **PRIVILEGED)
    second = learn(Windy, steps=64, lr=0, learner={"critic_lr": 0}, init_from=first.run_dir)
    stored = newest(second.run_dir)
    assert stored.spaces.critic_only == ("wind",)
    assert stored.networks().critic.own_normalizer.count == 640 + 64
    assert stored.networks().critic.own_normalizer.scale == pytest.approx(3**-0.5, abs=0.05)


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Windy, ["wnd"], "Did you mean 'wind'"),
        (Windy, ["wind", "cue"], "nothing to see"),
        ("CartPole-v1", ["wind"], "keys of a Dict observation"),
    ],
)
def test_wrong_keys_are_refused(env, keys, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn(env, policy={"critic_only": keys})
