"""The hand-written passes against autograd on torch's own layers."""

import pytest
import torch
from torch import nn

import dist_pg
from dist_pg.policies import kernels
from dist_pg.policies.mlp import Mlp, MlpByHand
from tests.support import learn, newest, shake

LAYERS = {"tanh": nn.Tanh(), "elu": nn.ELU(), "relu": nn.ReLU(), "silu": nn.SiLU()}


def by_torch(mlp, activation, inputs):
    for weight, bias in mlp.layers[:-1]:
        inputs = LAYERS[activation](inputs @ weight + bias)
    weight, bias = mlp.layers[-1]
    return inputs @ weight + bias


@pytest.mark.parametrize("activation", LAYERS)
@pytest.mark.parametrize("hidden", [[], [1], [5, 5], [7, 3, 7], [4, 4, 4, 4, 2]], ids=str)
@pytest.mark.parametrize("maker", ["AMD", "Intel", "a GPU's"])
def test_forward_and_backward_equal_autograds(activation, hidden, maker, monkeypatch):
    monkeypatch.setattr(kernels, "_IS_INTEL", maker == "Intel")
    monkeypatch.setattr(kernels, "uses_numpy", lambda tensor: maker != "a GPU's")
    torch.manual_seed(0)
    mlp = Mlp(3, hidden, 2, activation=activation, input_gain=1, output_gain=1).double()
    shake(mlp)
    scratch = {}
    for rows in (9, 9, 1, 1300):  # The second pass reuses the first one's buffers.
        inputs = 2 * torch.randn(rows, 3, dtype=torch.double)
        expected = by_torch(mlp, activation, inputs)
        torch.testing.assert_close(mlp(inputs), expected)
        with torch.no_grad():
            torch.testing.assert_close(mlp(inputs), expected)
        slope = torch.randn_like(expected)
        wanted = torch.autograd.grad(expected, [*mlp.parameters()], slope)
        by_hand = MlpByHand(mlp)
        by_hand.forward(kernels.as_array(inputs), scratch)
        by_hand.backward(kernels.as_array(slope), scratch)
        torch.testing.assert_close([each.grad for each in mlp.parameters()], list(wanted))


def test_a_checkpoint_keeps_the_activation_and_the_critics_own_widths():
    policy = {"hidden": [3], "critic_hidden": [5, 4], "activation": "silu"}
    result = learn("Ragged", steps=128, lr=0.01, policy=policy)
    networks, seen = newest(result.run_dir).networks(), torch.tensor([[1.0, -2.0]])
    assert [len(bias) for bias in networks.actor.mlp.bias] == [3, 3]
    assert [len(bias) for bias in networks.critic.mlp.bias] == [5, 4, 1]
    age, critic = torch.zeros(1), networks.critic
    features = networks.critic_features(networks.actor.normalize(seen), seen, age)
    value = (
        critic.normalizer.restore(by_torch(critic.mlp, "silu", features)) + critic.level(age)
    ).item()
    assert dist_pg.load(result).value(seen[0]) == pytest.approx(value)
    for name, other in {"activation": "relu", "critic_hidden": None}.items():
        with pytest.raises(dist_pg.InputError, match=f"set policy.{name} to"):
            learn("Ragged", init_from=result.run_dir, policy=policy | {name: other})
