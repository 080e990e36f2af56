"""Each study's files, and the claims that the docs make from them."""

import csv
from pathlib import Path

import pytest
import torch

from dist_pg.studies import aliased_fork
from dist_pg.studies import linear_quadratic as task


@pytest.fixture
def study(command):
    def run(name):
        files = command("study", name, "--json").json
        assert Path(files["plot"]).read_bytes().startswith(b"\x89PNG")
        with Path(files["data"]).open() as file:
            rows = list(csv.DictReader(file))

        def column(wanted, **where):
            chosen = (row for row in rows if all(row[k] == v for k, v in where.items()))
            return [float(row[wanted]) for row in chosen]

        return column

    return run


def test_the_analytic_return_values_gradient_and_fisher_match_sampling():
    policy = task.policy_of(-0.4, 0.7)
    sample = task.Episodes.sample(policy, 200_000, torch.Generator().manual_seed(0))
    to_go = sample.reward.flip(0).cumsum(0).flip(0)
    value = task.values(policy, sample.state)
    assert to_go[0].mean() == pytest.approx(task.expected_return(policy).item(), rel=0.01)
    assert value.mean(1).numpy() == pytest.approx(to_go.mean(1), rel=0.01)
    estimate = sample.gradients(policy, to_go - value).mean(0)
    assert estimate.numpy() == pytest.approx(task.gradient(policy), rel=0.03)
    information = sample.gradients(policy, torch.ones_like(to_go)).var(0) / task.HORIZON
    assert information.numpy() == pytest.approx(task.fisher_diagonal(policy), rel=0.02)


def test_reward_shift(study):
    column = study("reward-shift")
    plain = column("variance", estimator="reinforce", baseline="none")
    assert max(plain) > 10 * min(plain)
    at_zero = {"estimator": "reinforce", "reward_shift": "0"}
    [bare] = column("variance", baseline="none", **at_zero)
    assert column("variance", estimator="reward-to-go", baseline="none", reward_shift="0")[0] < bare
    for baseline in ("mean", "timestep", "value", "optimal"):
        variances = column("variance", estimator="reinforce", baseline=baseline)
        assert max(variances) == pytest.approx(min(variances), rel=1e-6)
        assert variances[0] < bare


def test_natural_gradient(study):
    column = study("natural-gradient")
    plain, natural = (column("return", rule=rule, kind="path") for rule in ("plain", "natural"))
    assert min(plain[-1], natural[-1]) > -1.618 * 1.011  # the Riccati solution is the golden ratio
    assert len(plain) > 3 * len(natural)


@pytest.mark.slow
def test_bias_variance(study):
    column = study("bias-variance")

    def sigmas(name):
        errors = column("standard_error_of_bias", estimator=name)
        return [b / e for b, e in zip(column("bias", estimator=name), errors, strict=True)]

    assert max(sigmas("trajectory") + sigmas("per-decision")) < 4
    assert min(sigmas(name)[-1] for name in ("gae", "per-step", "causal")) > 4
    bias = {name: column("bias", estimator=name)[-1] for name in ("gae", "causal")}
    assert bias["causal"] < bias["gae"]
    assert (
        column("variance", estimator="causal")[-1] < column("variance", estimator="trajectory")[-1]
    )


def test_weight_collapse(study):
    column = study("weight-collapse")
    assert column("ESS", prefix="plain product")[-1] < 0.01
    assert column("median_weight", prefix="truncated at 2")[-1] < 0.01
    assert min(column("ESS", prefix="decay 0.5, truncated")) > 0.8


def test_an_unknown_study_names_the_nearest(command):
    done = command("study", "bias")
    assert done.status == 2
    assert "bias-variance" in done.err


def test_the_forks_exact_outcome_is_the_trap_without_a_prefix_and_the_best_with_one():
    """On the left, action 0 pays twice what action 1 pays on the right. Once the policy goes left,
    the rooms count as `0.2 + 0.8 b` and `0.8 (1 - b)`, so it can stay there only if `b > 1/6`."""
    outcomes = [aliased_fork.exact_outcome(decay, steps=400) for decay in (0, 0.15, 0.5, 1)]
    assert outcomes == pytest.approx([1, 1, 2, 2], abs=0.1)


@pytest.mark.slow
def test_aliased_fork(study, monkeypatch):
    monkeypatch.setattr(aliased_fork, "SEEDS", 1)
    monkeypatch.setattr(aliased_fork, "DECAYS", (0.0, 0.5))
    column = study("aliased-fork")

    def without_and_with_prefix(data, bound):
        return column("return", data=data, behavior_bound=bound)

    assert without_and_with_prefix("fresh data", "2.0") == pytest.approx([2, 2], abs=0.05)
    without, with_prefix = without_and_with_prefix("lag 30", "2.0")
    assert without + 0.1 < with_prefix
    without, with_prefix = without_and_with_prefix("recorded data", "inf")
    assert without < 1.05 < 1.9 < with_prefix
