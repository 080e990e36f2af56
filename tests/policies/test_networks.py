import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dist_pg.policies.gru import GruByHand
from dist_pg.policies.memory import Sequences, unroll
from dist_pg.policies.normalizer import Normalizer
from tests.support import main, parts, shake

sizes = st.lists(st.integers(1, 12), min_size=1, max_size=8)


@given(sizes=sizes, offset=st.sampled_from([0, 1e6]))
def test_running_moments_equal_those_of_all_the_rows(sizes, offset):
    rows = torch.tensor(np.random.default_rng(0).normal(offset, 3, (sum(sizes), 2)))
    normalizer = Normalizer((2,))
    for part in rows.split(sizes):
        normalizer.update(part)
    assert normalizer.count == len(rows)
    assert normalizer.mean.numpy() == pytest.approx(rows.numpy().mean(0))
    assert normalizer.variance.numpy() == pytest.approx(rows.numpy().var(0), abs=1e-6)


def test_new_return_statistics_leave_the_critics_values_unchanged():
    critic = main(parts("Ragged")[0]).networks.critic
    critic.rescale(torch.tensor([1.0, 2.0]))
    shake(critic)
    features, age = torch.randn(5, 3), torch.zeros(5)
    before = critic(features, age)
    critic.rescale(torch.tensor([100.0, 300.0]))
    assert critic.normalizer.scale > 100
    torch.testing.assert_close(critic(features, age), before, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("hidden", [[], [4], [4, 3]])
def test_the_input_gain_scales_each_first_hidden_layer_and_nothing_else(hidden):
    plain, scaled = (
        parts("Ragged", policy={"hidden": hidden, "input_gain": gain})[0].state().part("networks")
        for gain in (1, 0.25)
    )
    first = {"actor.mlp.weight.0", "critic.mlp.weight.0"} if hidden else set()
    for name, weights in plain.items():
        assert torch.equal(scaled[name], weights / 4 if name in first else weights), name


@given(lengths=sizes)
def test_unrolling_equals_stepping_each_segment_alone(lengths):
    torch.manual_seed(0)
    cell, inputs = torch.nn.GRUCell(2, 3), torch.randn(sum(lengths), 2)
    start, expected = torch.randn(len(lengths), 3), []
    for state, segment in zip(start, inputs.split(lengths), strict=True):
        for row in segment:
            state = cell(row, state)
            expected.append(state)
    found = unroll(cell, inputs, Sequences(np.array(lengths), start))
    torch.testing.assert_close(found, torch.stack(expected))


@pytest.mark.filterwarnings("error")
@given(lengths=sizes, size=st.sampled_from([1, 1e4]), width=st.sampled_from([1, 3]))
def test_the_gru_by_hand_has_autograds_states_and_gradients(lengths, size, width):
    """Inputs of the larger size shut gates so far that their exponentials overflow."""
    torch.manual_seed(0)
    cell, inputs = torch.nn.GRUCell(2, width).double(), size * torch.randn(sum(lengths), 2).double()
    sequences = Sequences(np.array(lengths), torch.randn(len(lengths), width).double())
    expected = unroll(cell, inputs, sequences)
    slope = torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, [*cell.parameters()], slope)
    with torch.no_grad():
        by_hand = GruByHand(cell)
        torch.testing.assert_close(by_hand.forward(inputs, sequences), expected)
        by_hand.backward(slope)
    torch.testing.assert_close([each.grad for each in cell.parameters()], list(wanted))
