import numpy as np
import pytest
import torch
from scipy import stats

from dist_pg.policies.distributions import Categorical, Gaussian, StateDependentGaussian
from tests.support import shake


def reference(distribution, output):
    form = distribution.natural_form(output)
    if isinstance(distribution, Categorical):
        return torch.distributions.Categorical(logits=output)
    return torch.distributions.Independent(torch.distributions.Normal(form[0], form[1].exp()), 1)


@pytest.fixture(params=["categorical", "trainable", "fixed", "state-dependent"])
def distribution(request):
    torch.manual_seed(0)
    made = {
        "categorical": Categorical(np.arange(4)[None], 4),
        "trainable": Gaussian(3, 0.5, trainable=True),
        "fixed": Gaussian(3, 0.5, trainable=False),
        "state-dependent": StateDependentGaussian(3, 0.5),
    }[request.param].double()
    shake(made)
    return made


def test_log_prob_entropy_and_kl_equal_torchs(distribution):
    old, new = torch.randn(2, 7, distribution.outputs, dtype=torch.double)
    action = distribution.sample(old, torch.Generator()).detach()
    plain_action = action[:, 0] if isinstance(distribution, Categorical) else action
    expected = reference(distribution, old)
    torch.testing.assert_close(distribution.log_prob(old, action), expected.log_prob(plain_action))
    torch.testing.assert_close(distribution.entropy(old), expected.entropy())
    torch.testing.assert_close(
        distribution.kl(distribution.natural_form(old), distribution.natural_form(new)),
        torch.distributions.kl_divergence(expected, reference(distribution, new)),
    )


def test_the_gaussian_score_equals_its_closed_form_and_finite_differences():
    gaussian = Gaussian(1, 0.5, trainable=True).double()
    mean, action, std, step = 0.3, 1.1, 0.5, 1e-6
    output = torch.tensor([[mean]], dtype=torch.double, requires_grad=True)
    log_prob = gaussian.log_prob(output, torch.tensor([[action]], dtype=torch.double))
    by_mean, by_log_std = map(float, torch.autograd.grad(log_prob, [output, gaussian.log_std]))
    assert by_mean == pytest.approx((action - mean) / std**2)
    assert by_log_std == pytest.approx((action - mean) ** 2 / std**2 - 1)
    base = stats.norm.logpdf(action, mean, std)
    assert by_mean == pytest.approx(
        (stats.norm.logpdf(action, mean + step, std) - base) / step, 1e-4
    )
    wider = stats.norm.logpdf(action, mean, std * np.exp(step))
    assert by_log_std == pytest.approx((wider - base) / step, 1e-4)


def test_a_fixed_std_is_no_parameter():
    assert not list(Gaussian(2, 0.5, trainable=False).parameters())
