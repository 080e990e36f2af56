"""The metrics of an update against `torch.distributions`, and the rate that follows the KL."""

import copy

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

import dist_pg
from dist_pg.learning.learning_rate import AUTO_KL
from tests.support import learn, main, metrics, on_cpu, parts

CONTINUOUS = {"env_kwargs": {"continuous": True}}


def gaussian(actor, inputs):
    return Normal(actor.output_for(inputs, None), actor.distribution.log_std.exp())


@torch.no_grad()
def networks_and_scores(learner, batch):
    """As the next update will begin with them."""
    twin = copy.deepcopy(main(learner))
    return twin.networks, twin.prepare([on_cpu(batch)], learner.config, 0, 0).update.scored


def test_an_updates_metrics_equal_their_definitions():
    learner, sampler = parts("Ragged", lr=0.02, **CONTINUOUS, **{"learner.passes": 8})
    batch = sampler.sample(learner.snapshot(), 16).batches[0]
    before, scored = networks_and_scores(learner, batch)
    found = learner.update([batch])

    old, new = (gaussian(each.actor, scored.inputs) for each in (before, main(learner).networks))
    q = (new.log_prob(scored.batch.action) - old.log_prob(scored.batch.action)).sum(1).exp()
    advantage, target = scored.advantage, scored.value_target
    objective = torch.minimum(q * advantage, q.clamp(0.7, 1.3) * advantage)
    expected = {
        "policy/kl": kl_divergence(old, new).sum(1).mean(),
        "policy/clip_fraction": (objective != q * advantage).float().mean(),
        "policy/clipped_actions": (np.abs(batch.action) > 1).mean(),
        "loss/actor": -(objective - advantage).mean(),
        "loss/critic": (target - scored.value).square().mean()
        / main(learner).networks.critic.normalizer.variance,
    }
    for name, value in expected.items():
        assert value.item() != 0
        assert found[name] == pytest.approx(value.item(), rel=1e-3), name


@pytest.mark.parametrize("update", ["clip", "adam", "natural"])
def test_gradient_norms_are_those_before_the_cap(update):
    settings = {"lr": 0, "update": update, "learner.max_grad_norm": 1e-3, "learner.critic_lr": 0}
    learner, sampler = parts("Ragged", **CONTINUOUS, **settings)
    batch = sampler.sample(learner.snapshot(), 16).batches[0]
    before, scored = networks_and_scores(learner, batch)
    found = learner.update([batch])

    policy = gaussian(before.actor, scored.inputs)
    log_prob = policy.log_prob(scored.batch.action).sum(1)
    bonus = found["exploration/price"] * policy.entropy().sum(1)
    critic = main(learner).networks.critic
    error = (
        critic(scored.critic_inputs, scored.batch.age) - scored.value_target
    ) / critic.normalizer.scale
    for name, network, objective in [
        ("actor", before.actor, (scored.coefficient * log_prob + bonus).mean()),
        ("critic", critic, error.square().mean() / 2),
    ]:
        norm = torch.nn.utils.get_total_norm(
            torch.autograd.grad(objective, [*network.parameters()])
        )
        assert found[f"gradient_norm/{name}"] == pytest.approx(norm.item(), rel=1e-3)


@pytest.mark.parametrize("lr", [1e-3, 1e-1])
def test_the_learning_rate_finds_the_target_kl_from_either_side_and_a_resume_keeps_it(lr):
    learner = {"target_kl": 0.005, "schedule": "constant"}
    result = learn("Noise", steps=64 * 50, lr=lr, learner=learner)
    rows = metrics(result.run_dir)
    assert not 0.001 < rows[0]["policy/kl"] < 0.025
    assert 0.003 < np.median([row["policy/kl"] for row in rows[25:]]) < 0.008
    dist_pg.resume(result, steps=64 * 51)
    assert 0.66 < metrics(result.run_dir)[-1]["learner/lr"] / rows[-1]["learner/lr"] < 1.51


def test_on_auto_the_learning_rate_follows_the_kl_and_a_given_one_holds():
    settings = {
        "steps": 64 * 50,
        "learner.schedule": "constant",
        "learner.passes": 40,
        "learner.clip_range": "inf",
    }
    auto, given = (metrics(learn("Noise", lr=lr, **settings).run_dir) for lr in ("auto", 1e-3))
    assert {row["learner/lr"] for row in given} == {1e-3}
    kls = [np.median([row["policy/kl"] for row in rows[25:]]) for rows in (auto, given)]
    assert abs(kls[0] - AUTO_KL) < 0.3 * AUTO_KL < abs(kls[1] - AUTO_KL)


def test_the_mean_penalty_holds_the_mean_near_zero():
    """The reward rises with the action without end, so nothing else would hold it."""
    free, held = (
        dist_pg.load(learn("Ragged", steps=3200, lr=0.02, gamma=0, learner=terms, **CONTINUOUS))
        for terms in ({}, {"mean_penalty": 10})
    )
    assert free.act([1, 0]).min() > 0.9
    assert np.abs(held.act([1, 0])).max() < 0.1
    with pytest.raises(dist_pg.InputError, match="mean_penalty needs a Box"):
        learn("Ragged", learner={"mean_penalty": 1})


def test_the_progress_line_has_the_length_and_a_server_gets_a_link(capfd, mlflow_url):
    result = learn("Counting", steps=64, tracking_uri=mlflow_url)
    shown = capfd.readouterr().err
    assert "return 3  length 3  " in shown
    assert shown.count(f"/runs/{result.run_id}/model-metrics") == 1
