"""The user's own estimator, loss term, schedule and network in the learner."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

import dist_pg
from dist_pg import estimators
from dist_pg.learning.rules import RULES
from tests.networks import SmallNetwork
from tests.support import learn, metrics, newest

CONTINUOUS = {"env_kwargs": {"continuous": True}}


def weights(result):
    return newest(result.run_dir).state.part("networks")


def test_an_estimator_of_ones_own_can_equal_a_named_one_and_may_overwrite_its_inputs():
    def per_step(inputs):
        terms = estimators.terms("causal", inputs)
        inputs.reward.zero_()
        return dataclasses.replace(terms, log_weight=inputs.log_ratio.clamp_(max=np.log(2)))

    own, named, other = (
        weights(learn("Ragged", steps=320, lag=2, lr=0.01, estimator=each))
        for each in (per_step, "per-step", "causal")
    )
    torch.testing.assert_close(own, named, rtol=0, atol=0)
    assert not torch.equal(own["actor.mlp.weight.0"], other["actor.mlp.weight.0"])


def test_an_estimator_that_changes_the_rewards_gets_their_values():
    def with_a_bonus(inputs):
        return estimators.terms("causal", dataclasses.replace(inputs, reward=inputs.reward + 1))

    settings = {"gamma": 0.5, "learner.critic_lr": 0.02, "steps": 64 * 60}
    result = learn("Counting", estimator=with_a_bonus, **settings)
    assert dist_pg.load(result).value([0]) == pytest.approx(2 * 1.75, rel=0.03)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda terms: terms.returns, "should return dist_pg.estimators.Terms"),
        (lambda terms: dataclasses.replace(terms, returns=terms.returns[:, None]), r"\(64, 1\)"),
        (lambda terms: dataclasses.replace(terms, capped=np.zeros(64)), "capped should be a"),
        (lambda terms: dataclasses.replace(terms, log_weight=0.0), "log_weight should be a tensor"),
        (
            lambda terms: dataclasses.replace(terms, returns=terms.returns / 0),
            "returns that is NaN",
        ),
    ],
)
def test_a_wrong_estimator_is_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        learn("Ragged", estimator=lambda inputs: change(estimators.terms("gae", inputs)))


@pytest.mark.parametrize("update", RULES)
@pytest.mark.parametrize("memory", [0, 3])
def test_an_extra_loss_in_autograd_equals_the_built_in_terms(update, memory):
    def loss(batch):
        return 3 * batch.policy.mean.square().sum(1).mean() - 0.2 * batch.policy.entropy().mean()

    settings = {"update": update, "policy": {"memory": memory, "hidden": [4]}, **CONTINUOUS}
    settings |= {"learner.optimizer": "adam", "lr": 0.01, "steps": 192, "learner.exploration": 0}
    own, built_in, plain = (
        weights(learn("Ragged", learner=terms, **settings))
        for terms in ({"extra_loss": loss}, {"mean_penalty": 3, "entropy_bonus": 0.2}, {})
    )
    torch.testing.assert_close(own, built_in, rtol=1e-2, atol=2e-3)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(own, plain, rtol=1e-2, atol=2e-3)


def test_an_extra_loss_teaches_what_the_reward_does_not_and_is_logged():
    def prefer_arm_0(batch):
        return -batch.policy_at(2 * batch.observation).logits[:, 0, 0].mean()

    settings = {"env_kwargs.scale": 0, "learner.extra_loss": prefer_arm_0, "lr": 0.003}
    settings["learner.exploration"] = 0
    rows = metrics(learn("Bandit", steps=1280, **settings).run_dir)
    assert rows[0]["loss/extra"] > 0.3 > 0.05 > rows[-1]["loss/extra"]


def zero_grad(batch):
    batch.actor.zero_grad()
    return 0


def zero_grad_in_place(batch):
    batch.actor.zero_grad(set_to_none=False)
    return 0


def assign_data(batch):
    for parameter in batch.actor.parameters():
        parameter.data = parameter.data.clamp(-1e9, 1e9)
    return 0


@pytest.mark.parametrize("habit", [zero_grad, zero_grad_in_place, assign_data])
@pytest.mark.parametrize("settings", [{}, {"policy.memory": 2}, {"update": "trpo"}], ids=str)
def test_a_torch_habit_in_a_loss_changes_nothing(habit, settings):
    with_habit, without = (
        weights(learn("Ragged", steps=128, learner={"extra_loss": loss}, **settings | CONTINUOUS))
        for loss in (habit, lambda batch: 0)
    )
    torch.testing.assert_close(with_habit, without, rtol=0, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_autograd_mode_changes_nothing(mode):
    settings = {"steps": 128, "policy.network": SmallNetwork}
    with mode():
        inside = learn("Ragged", **settings)
    torch.testing.assert_close(
        weights(inside), weights(learn("Ragged", **settings)), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch: batch.policy.entropy().mean().detach(), "would train nothing"),
        (lambda batch: batch.policy.entropy().mean().item(), "would train nothing"),
        (lambda batch: torch.ones((), requires_grad=True) * 2, "would train nothing"),
        (lambda batch: batch.policy.entropy().mean().backward(), "not None"),
        (lambda batch: batch.policy.entropy(), r"shape \(64,\)"),
        (lambda batch: batch.policy.mean.sum(), "no Box"),
    ],
)
def test_a_loss_that_would_train_nothing_is_refused(loss, message):
    with pytest.raises(dist_pg.InputError, match=message):
        learn("Ragged", steps=64, learner={"extra_loss": loss})


@pytest.mark.parametrize("stray", [nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True)])
@pytest.mark.parametrize("from_step", [0, 128])
def test_a_weight_outside_the_actor_is_refused_whenever_it_joins_the_loss(stray, from_step):
    def loss(batch):
        return (batch.policy.mean * (stray if batch.env_steps >= from_step else 1)).mean()

    with pytest.raises(dist_pg.InputError, match="1 parameters that are not the actor's"):
        learn("Ragged", steps=256, learner={"extra_loss": loss}, **CONTINUOUS)


def test_a_loss_may_use_a_frozen_teacher_and_differentiate_by_its_input():
    teacher = nn.Linear(2, 2).requires_grad_(False)

    def loss(batch):
        seen = batch.observation.clone().requires_grad_()
        mean = batch.policy_at(seen).mean
        (slope,) = torch.autograd.grad(mean.sum(), seen, create_graph=True)
        return slope.square().mean() + (mean - teacher(batch.observation)).square().mean()

    result = learn("Ragged", steps=192, learner={"extra_loss": loss}, **CONTINUOUS)
    assert metrics(result.run_dir)[-1]["loss/extra"] > 0


def test_one_network_for_both_actor_and_critic_is_refused():
    network = SmallNetwork((2,))
    for given, message in [(network, "not an instance"), (lambda shape: network, "same trainable")]:
        with pytest.raises(dist_pg.InputError, match=message):
            learn("Ragged", policy={"network": given})


def test_soap_turns_the_axes_of_a_users_network_too():
    settings = {"policy": {"network": SmallNetwork, "hidden": [6]}}
    state = newest(learn("Ragged", steps=320, **settings).run_dir).state.part("optimizer.actor")
    axes = [state[name] for name in state if name.startswith("axes.0.")]
    assert len(axes) == 4
    assert not any(torch.equal(each, torch.eye(len(each))) for each in axes)


def test_a_schedule_of_ones_own_scales_the_learning_rate():
    settings = {"learner.schedule": lambda done: np.cos(done), "lr": 0.5}
    rows = metrics(learn("Ragged", steps=256, **settings).run_dir)
    assert [row["learner/lr"] for row in rows] == pytest.approx(0.5 * np.cos([0, 0.25, 0.5, 0.75]))
    with pytest.raises(dist_pg.InputError, match="at 0 it gave None"):
        learn("Ragged", learner={"schedule": lambda done: None})


def test_a_loss_that_draws_random_numbers_follows_the_runs_seed():
    def noisy(batch):
        return (batch.policy.mean * torch.randn_like(batch.action)).mean()

    def trained(callers_seed):
        torch.manual_seed(callers_seed)
        return weights(learn("Ragged", steps=128, learner={"extra_loss": noisy}, **CONTINUOUS))

    torch.testing.assert_close(trained(1), trained(2), rtol=0, atol=0)


def test_two_closures_of_one_name_are_compared_as_two_methods(command):
    def entropy_times(weight):
        return lambda batch: weight * batch.policy.entropy().mean()

    runs = [learn("Ragged", steps=64, learner={"extra_loss": entropy_times(x)}) for x in (0.1, 9)]
    assert len(command("compare", *(run.run_dir for run in runs), "--json").json["groups"]) == 2
