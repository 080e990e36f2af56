import pytest
import torch

from dist_pg.estimators import off_policy
from tests import tabular


def terms(value, gamma=1.0):
    paths = tabular.trajectories()
    return off_policy.episode_terms(
        log_ratio=paths.log_ratio,
        reward=paths.reward,
        value=value,
        last=paths.terminated,
        gamma=gamma,
    )


@pytest.mark.parametrize("gamma", [1.0, 0.7])
def test_over_all_trajectories_each_estimate_is_the_true_return_whatever_the_values(gamma):
    paths, on_policy = tabular.trajectories(), tabular.trajectories(on_policy=True)
    truth = gamma ** torch.arange(4.0).double() @ on_policy.reward @ on_policy.probability
    assert gamma < 1 or truth == pytest.approx(tabular.REFERENCE["true_return"], abs=1e-9)
    wrong_values = torch.tensor([9.0, -4.0, 1.0]).double()[paths.state]
    found = off_policy.estimates(terms(wrong_values, gamma), paths.probability)
    assert [value.item() for value in found.values()] == pytest.approx([truth.item()] * 4, abs=1e-9)


def test_causality_and_then_true_values_each_lower_the_variance():
    paths, logits = tabular.trajectories(), tabular.MDP.target_logits
    values = (logits.softmax(-1) * tabular.action_values(logits)).sum(-1).gather(1, paths.state)
    found = terms(values)
    ordinary, per_decision, doubly_robust = (
        paths.probability @ (each - tabular.true_return()).square()
        for each in (found.ordinary, found.per_decision, found.doubly_robust)
    )
    assert ordinary > per_decision > doubly_robust
