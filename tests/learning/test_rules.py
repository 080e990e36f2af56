"""Each update rule against autograd on the formula that defines it."""

import copy

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from dist_pg.learning.rules import RULES, adam, natural
from tests.support import stale_update

POLICIES = {
    "categorical": (False, {}),
    "trainable": (True, {}),
    "fixed": (True, {"std": "fixed"}),
    "state-dependent": (True, {"std": "state-dependent"}),
    "recurrent": (True, {"memory": 2}),
}


def stale(kind, **settings):
    continuous, policy = POLICIES[kind]
    policy = {"hidden": [3], "initial_std": 0.6, **policy}
    return stale_update("Ragged", env_kwargs={"continuous": continuous}, policy=policy, **settings)


def actor(update):
    return update.replay.networks.actor


def output(update):
    return actor(update).output_for(update.scored.inputs, update.replay.sequences)


def log_prob(update):
    return actor(update).distribution.log_prob(output(update), update.scored.batch.action)


def entropy(update):
    return actor(update).distribution.entropy(output(update))


def gradient(update, objective):
    parts = torch.autograd.grad(objective, update.optimizer.parameters, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def kl_from(update, old_actor):
    old = old_actor.distribution.natural_form(update.scored.output)
    distribution = actor(update).distribution
    return distribution.kl(old, distribution.natural_form(output(update))).mean()


@pytest.mark.parametrize("kind", POLICIES)
def test_the_estimate_equals_autograds(kind):
    bonuses = {"learner.entropy_bonus": 0.3}
    update = stale(kind, update="adam", steps=1000, env_steps=750, **bonuses)
    objective = (update.scored.coefficient * log_prob(update) + 0.3 * entropy(update)).mean()
    torch.testing.assert_close(adam.gradient(update), -gradient(update, objective))


@pytest.mark.parametrize("kind", POLICIES)
@pytest.mark.parametrize("rule", ["clip", "ppo"])
def test_the_passes_follow_the_gradient_of_the_bounded_objective(kind, rule, monkeypatch):
    learner = {"passes": 6, "entropy_bonus": 0.01, "clip_range": 0.2, "behavior_bound": 1.5}
    update = stale(kind, update=rule, lr=0.03, learner=learner)
    scored, step, bound_hits = update.scored, update.optimizer.step, []
    rho = scored.log_ratio.exp()
    high, low = (1.5 / rho).clamp(max=1.2), (1 / (1.5 * rho)).clamp(min=0.8)

    def check_then_step(*rates):
        with torch.enable_grad():
            q = (log_prob(update) - scored.start_log_prob).exp()
            bounded = torch.where(scored.advantage > 0, q.minimum(high), q.maximum(low))
            objective = scored.weight * scored.advantage * bounded
            if rule == "ppo":  # as its paper writes it
                q = rho * q
                objective = (scored.advantage * q).minimum(scored.advantage * q.clamp(0.8, 1.2))
                bounded = q.where(objective == scored.advantage * q, 0)
            expected = -gradient(update, (objective + 0.01 * entropy(update)).mean())
        torch.testing.assert_close(update.optimizer.gradient, expected)
        bound_hits.append((bounded != q).sum().item())
        step(*rates)

    monkeypatch.setattr(update.optimizer, "step", check_then_step)
    with torch.no_grad():
        RULES[rule](update)
    assert len(bound_hits) == 6
    assert 0 < min(bound_hits) < max(bound_hits) < 64


@pytest.mark.parametrize("kind", POLICIES)
def test_the_natural_step_equals_a_dense_fisher_solve(kind):
    settings = {"cg_iterations": 300, "cg_damping": 0.01, "behavior_bound": 1e9, "kl_budget": 0.02}
    update = stale(kind, update="natural", learner=settings)
    distribution, size = actor(update).distribution, len(update.optimizer.weights)

    def jacobian(values):
        flat = values.flatten()
        rows = torch.autograd.grad(
            flat,
            update.optimizer.parameters,
            torch.eye(len(flat), dtype=flat.dtype),
            retain_graph=True,
            is_grads_batched=True,
            allow_unused=True,
        )
        zeros = [flat.new_zeros(len(flat), p.numel()) for p in update.optimizer.parameters]
        return torch.cat(
            [z if r is None else r.flatten(1) for r, z in zip(rows, zeros, strict=True)], 1
        )

    # The Fisher matrix from its definition, E[score score^T], and not from the KL's Hessian.
    form = distribution.natural_form(output(update))
    if kind == "categorical":
        factors = [(form[0], form[0].exp())]
    else:
        mean, log_std = form[0], form[1].expand_as(form[0])
        factors = [(mean, (-2 * log_std).exp()), (log_std, torch.full_like(mean, 2))]
    fisher = 0.01 * torch.eye(size, dtype=torch.double)
    for values, information in factors:
        if values.requires_grad:
            slopes = jacobian(values)
            fisher += slopes.T @ (information.detach().reshape(-1, 1) * slopes) / 64
    direction = torch.linalg.solve(fisher, -update.gradient())
    expected = direction * (2 * 0.02 / (direction @ fisher @ direction)).sqrt()
    found = natural.full_step(update, update.gradient())
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("kind", ["categorical", "trainable", "state-dependent"])
def test_trpo_keeps_a_budget_that_the_plain_natural_step_breaks(kind):
    def kl_after(rule, budget):
        update = stale(kind, update=rule, learner={"kl_budget": budget, "cg_damping": 0.0})
        before = copy.deepcopy(actor(update))
        with torch.no_grad():
            RULES[rule](update)
            return kl_from(update, before).item() / budget

    assert kl_after("natural", 1e-8) == pytest.approx(1, abs=0.02)
    budgets = [0.003, 0.03, 0.3]
    assert max(kl_after("natural", budget) for budget in budgets) > 1
    assert all(0 < kl_after("trpo", budget) <= 1 for budget in budgets)


def test_the_optimal_baseline_is_taken_per_parameter_from_the_other_lanes():
    settings = {"baseline": "optimal", "entropy_bonus": 0.01}
    update = stale("trainable", estimator="trajectory", update="adam", learner=settings)
    scored, steps = update.scored, update.scored.batch
    episodes = torch.arange(steps.steps).split(steps.lengths.tolist())
    scores = torch.stack(
        [gradient(update, scored.weight[rows] @ log_prob(update)[rows]) for rows in episodes]
    )
    returns = scored.advantage[steps.last, None]
    lane = steps.opens_lane.cumsum(0)[steps.last]
    expected = torch.zeros_like(parameters_to_vector(update.optimizer.parameters))
    for index in range(len(episodes)):
        others = lane != lane[index]
        best = (scores**2 * returns)[others].sum(0) / (scores**2)[others].sum(0)
        expected += scores[index] * (returns[index] - best)
    expected += gradient(update, 0.01 * entropy(update).sum())
    torch.testing.assert_close(adam.gradient(update), -expected / steps.steps)
