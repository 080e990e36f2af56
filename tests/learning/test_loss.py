"""Each term of the loss against its formula, in NumPy and SciPy."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from scipy import special, stats

from dist_pg.learning import loss
from dist_pg.policies.constants import IMPOSSIBLE
from dist_pg.spaces import Spaces
from tests.networks import SmallNetwork
from tests.support import main, on_cpu, parts, shake, stale_update

SPACES = Spaces(
    Dict(action_mask=MultiBinary(7), position=Box(-1, 1, (3,)), wind=Box(-1, 1, (2,))),
    Dict(push=Box(-1, 1, (2,)), tool=MultiDiscrete([3, 4])),
)
CHOICES = slice(0, 3), slice(3, 7)
PRICE = 0.3


def minibatch(**settings):
    """Some rows of a stale replay, part way through an update."""
    settings = {"policy.hidden": [4], "policy.critic_only": ["wind"], "steps": 1000} | settings
    spaces = {"spaces": SPACES.to_json()}
    update = stale_update("AnySpaces", env_steps=750, env_kwargs=spaces, **settings)
    shake(update.replay.networks.actor, size=0.05, seed=2)
    return dataclasses.replace(update.replay, rows=torch.arange(63, 0, -2), exploration_price=PRICE)


def column(batch, name):
    return batch.columns[name].numpy()[batch.rows]


@torch.no_grad()
def policy(batch):
    """The Gaussian, and each choice's log-probabilities with minus infinity where it is masked."""
    actor, inputs = batch.networks.actor, column(batch, "inputs")
    output = actor.mlp(torch.tensor(inputs)).numpy()
    gaussian = stats.norm(output[:, :2], actor.distribution.gaussian.log_std.exp().numpy())
    choices = []
    for values in CHOICES:
        mask = column(batch, "observation")[:, values] > 0
        mask |= ~mask.any(1, keepdims=True)  # Where nothing is allowed, all is.
        choices.append(special.log_softmax(np.where(mask, output[:, 2:][:, values], -np.inf), 1))
    return gaussian, choices


def value(batch, name):
    return pytest.approx(loss.actor_terms(batch)[name].item(), rel=1e-6)


@pytest.mark.parametrize(
    ("rule", "eps", "c"),
    [
        ("clip", 0.1, 1.3),
        ("ppo", 0.1, math.inf),
        ("adam", math.inf, math.inf),
        ("natural", math.inf, 1.3),
        ("trpo", math.inf, 1.3),
    ],
)
def test_surrogate(rule, eps, c):
    batch = minibatch(update=rule, **{"learner.clip_range": 0.1, "learner.behavior_bound": 1.3})
    (gaussian, choices), action = policy(batch), column(batch, "action")
    now = gaussian.pdf(action[:, :2]).prod(1)
    for log_probs, chosen in zip(choices, action[:, 2:].astype(int).T, strict=True):
        now *= np.exp(log_probs[np.arange(len(chosen)), chosen])
    start, behavior = (np.exp(column(batch, name)) for name in ("start_log_prob", "log_prob"))
    q, rho = now / (behavior if rule == "ppo" else start), start / behavior
    advantage = column(batch, "advantage")
    bounded = q.clip(np.maximum(1 - eps, 1 / (c * rho)), None), q.clip(None, 1 + eps)
    bounded = np.where(advantage > 0, np.minimum(bounded[1], c / rho), bounded[0])
    assert (bounded != q).any() == (rule != "adam")
    assert -(column(batch, "weight") * advantage * bounded).mean() == value(batch, "surrogate")


def test_entropy_bonus():
    batch = minibatch(**{"learner.entropy_bonus": 0.2})
    gaussian, choices = policy(batch)
    entropy = gaussian.entropy().sum(1)
    entropy += sum(stats.entropy(np.exp(log_probs), axis=1) for log_probs in choices)
    assert -0.2 * entropy.mean() == value(batch, "entropy_bonus")


@pytest.mark.parametrize("std", [0.3, 2])
def test_exploration(std):
    batch = minibatch(**{"policy.initial_std": std})
    batch.networks.actor.mlp.bias[-1].data[:2] += torch.tensor([1, -1])
    gaussian, choices = policy(batch)
    outside = np.maximum(abs(gaussian.mean()) - 1, 0)
    assert outside.any() and not outside.all()
    barriers = (np.log(np.minimum(gaussian.std(), 0.8)) - 8 * outside**2).sum(1)
    barriers += sum(np.ma.masked_invalid(log_probs).mean(1) for log_probs in choices)
    assert -PRICE * barriers.mean() == value(batch, "exploration")


@pytest.mark.parametrize("std", [0.03, 0.5])
def test_precision(std):
    batch = dataclasses.replace(minibatch(**{"policy.initial_std": std}), noise_charge=0.2)
    log_stds = np.log(np.maximum(policy(batch)[0].std(), 0.1))
    assert 0.2 * log_stds.sum(1).mean() == value(batch, "precision")


def test_the_barrier_pulls_towards_even_chances_among_the_possible_values_however_unlikely():
    # One value is masked, and one is all but given up.
    logits = [0.3, IMPOSSIBLE, -60, 1.2, 2.0, -1.0, 0.0]
    output = torch.tensor([[0, 0, *logits]], dtype=torch.double, requires_grad=True)
    batch = minibatch(**{"learner.entropy_bonus": 1})
    batch = dataclasses.replace(batch, given_output=output)
    [by_entropy] = torch.autograd.grad(loss.entropy_bonus(batch), output, retain_graph=True)
    [by_barrier] = torch.autograd.grad(loss.exploration(batch), output)

    chances = np.concatenate([special.softmax(logits[values]) for values in CHOICES])
    even = np.array([1 / 2, 0, 1 / 2, 1 / 4, 1 / 4, 1 / 4, 1 / 4])
    assert by_entropy[0, 4] == pytest.approx(0, abs=1e-20)
    np.testing.assert_allclose(by_barrier[0, 2:], -PRICE * (even - chances), atol=1e-12)


def test_mean_penalty():
    batch = minibatch(**{"learner.mean_penalty": 0.7})
    lengths = np.linalg.norm(policy(batch)[0].mean(), axis=1)
    assert 0.7 * (lengths**2).mean() == value(batch, "mean_penalty")


def test_shared_critic_sees_todays_encoder_and_what_only_the_critic_reads():
    batch = minibatch(**{"policy.network": SmallNetwork, "policy.shared_encoder": True})
    networks, observation = batch.networks, torch.tensor(column(batch, "observation"))
    networks.critic.rescale(torch.tensor([1.0, 7.0]))
    features = networks.critic_features(
        networks.actor.normalize(observation), observation, batch["age"]
    )
    error = networks.critic(features, batch["age"]).detach().numpy() - column(batch, "value_target")
    assert ((error / 3) ** 2).mean() / 4 == value(batch, "shared_critic")


def test_extra():
    def own(given):
        return (given.advantage * given.observation[:, -1] * given.policy.mean[:, 0]).sum()

    batch = minibatch(**{"learner.extra_loss": own})
    product = column(batch, "advantage") * column(batch, "observation")[:, 9]
    assert product @ policy(batch)[0].mean()[:, 0] == value(batch, "extra")


def test_critic_loss():
    assert loss.critic_loss(torch.tensor([1.0, -2.0]), torch.tensor([2.0, 1.0])) == 2.5


@pytest.mark.parametrize(
    ("settings", "others"),
    [
        ({}, []),
        ({"learner.entropy_bonus": 0.1}, ["entropy_bonus"]),
        ({"learner.exploration": 1}, ["exploration", "precision"]),
        ({"learner.mean_penalty": 1}, ["mean_penalty"]),
    ],
)
def test_a_term_is_on_only_if_it_has_a_weight(settings, others):
    batch = minibatch(**{"learner.exploration": 0} | settings)
    assert list(loss.actor_terms(batch)) == ["surrogate", *others]


@torch.no_grad()
def test_the_kl_from_the_start_sees_a_change_of_the_std_alone():
    batch = dataclasses.replace(stale_update("Pendulum-v1").replay, rows=torch.tensor([5, 2]))
    batch.networks.actor.distribution.log_std += math.log(2)
    assert batch.kl_from_start().tolist() == pytest.approx([math.log(2) + 1 / 8 - 1 / 2] * 2)
    assert batch.kl_from_start(holding_std=True).tolist() == pytest.approx([0, 0])


def test_slow_policy_is_the_kl_from_the_running_mean_of_the_weights():
    learner, sampler = parts("CartPole-v1", **{"learner.slow_policy": 0.7, "policy.hidden": []})
    policy, batch = main(learner), on_cpu(sampler.sample(learner.snapshot(), 16).batches[0])
    actor, logits = policy.networks.actor, []
    for seed in 1, 2:
        shake(actor, size=3, seed=seed)
        replay = policy.prepare([batch], learner.config, 0, 0).update.replay
        logits.append(actor.mlp(batch.observation).detach().numpy())
    # With no hidden layer, the logits are linear in the weights.
    slow, now = (special.softmax(x, 1) for x in (0.95 * logits[0] + 0.05 * logits[1], logits[1]))
    found = loss.actor_terms(replay)["slow_policy"].item()
    assert found == pytest.approx(0.7 * stats.entropy(slow, now, axis=1).mean(), rel=1e-4)
