"""The fast path's gradients against autograd's, of the sum of the terms in `loss.py`."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st

from dist_pg.learning import epochs, fast_path, loss
from dist_pg.learning.rules import RULES
from dist_pg.learning.share import Share
from dist_pg.policies.activations import ACTIVATIONS
from dist_pg.process.ranks import Ranks
from dist_pg.spaces import Spaces
from tests.support import learn, main, metrics, parts, stale_update

SEEN, BOX = Box(-1, 1, (3,)), Box(-1, 1, (2,))
MASKED = Dict(position=SEEN, action_mask=MultiBinary(7))
MIXED = Dict(push=BOX, tool=MultiDiscrete([3, 4]))
DISTRIBUTIONS = {
    "Gaussian": (SEEN, BOX, "trainable"),
    "Gaussian of one entry": (SEEN, Box(-1, 1, (1,)), "trainable"),
    "fixed std": (SEEN, BOX, "fixed"),
    "state-dependent std": (SEEN, BOX, "state-dependent"),
    "categorical": (SEEN, Discrete(3), "trainable"),
    "multi-discrete": (SEEN, MultiDiscrete([2, 4]), "trainable"),
    "multi-binary": (SEEN, MultiBinary(3), "trainable"),
    "mixed": (SEEN, MIXED, "trainable"),
    "mixed, state-dependent std": (SEEN, MIXED, "state-dependent"),
    "masked": (MASKED, Discrete(7), "trainable"),
    "mixed and masked": (MASKED, MIXED, "trainable"),
}
CHOICES = {
    "update": ["clip", "ppo"],
    "policy.activation": list(ACTIVATIONS),
    "policy.hidden": [[5, 4], [3], []],
    "learner.clip_range": [0.2, 0.02, 1.5, math.inf],
    "learner.behavior_bound": [1.5, 1.05, math.inf],
    "learner.entropy_bonus": [0.3, 0],
    "learner.exploration": [3, 0],
    "policy.initial_std": [0.8, 0.1, 0.3, 2],  # The first two lie at the bounds of terms.
    "learner.mean_penalty": [0.7, 0],
    "learner.optimizer": ["soap", "adam"],
}
any_settings = st.fixed_dictionaries({name: st.sampled_from(x) for name, x in CHOICES.items()})
any_ranks = st.sampled_from([Ranks(0, 1), Ranks(1, 3)])


@dataclasses.dataclass(frozen=True)
class Checking(Ranks):
    """A rank hands over each gradient before it takes the step."""

    check: Callable | None = None

    def add_up(self, tensor):
        self.check(tensor)
        return tensor


def update_for(distribution, given):
    observation, action, std = DISTRIBUTIONS[distribution]
    spaces = Spaces(observation, action)
    own = {"env_kwargs": {"spaces": spaces.to_json()}, "policy.std": std}
    if not spaces.actions.continuous:
        own["learner.mean_penalty"] = 0
    sizes = {"lr": 0.03, "steps": 1000, "learner.minibatch": 20, "learner.passes": 1.25}
    return stale_update("AnySpaces", env_steps=750, **sizes | given | own)


def checking(update, ranks, draws, objective, parameters):
    """A share that holds each gradient to `objective(draw)`'s, and the draws checked."""
    seen = []

    def check(found):
        seen.append(draw := draws()[len(seen)])
        with torch.enable_grad():
            expected = torch.autograd.grad(draw.fraction * objective(draw), parameters)
        expected = torch.cat([part.flatten() for part in expected])
        torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-11)

    # Its rows are the first ones, so that they have the same numbers in the whole replay.
    lengths = update.scored.batch.lengths
    is_own = np.arange(len(lengths)) < max(len(lengths) // ranks.count, 1)
    return Share(lengths, is_own, Checking(ranks.own, ranks.count, check)), seen


def actors_steps_follow_the_loss(update, ranks, train):
    def objective(draw):
        batch = dataclasses.replace(update.replay, rows=draw.rows, sequences=draw.sequences)
        return sum(loss.actor_terms(batch).values())

    parameters = update.optimizer.parameters
    share, seen = checking(update, ranks, lambda: update.draws, objective, parameters)
    update = dataclasses.replace(update, scored=dataclasses.replace(update.scored, share=share))
    with torch.no_grad():
        train(update)
    assert len(seen) == 4


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@settings(max_examples=12)
@given(given=any_settings, ranks=any_ranks, seed=st.integers(0, 1000))
def test_the_actors_gradient_is_that_of_the_sum_of_terms(distribution, given, ranks, seed):
    update = update_for(distribution, given | {"seed": seed})
    assert fast_path.serves(update.replay.networks.actor, update.replay.config)
    actors_steps_follow_the_loss(update, ranks, fast_path.train_actor)


@pytest.mark.parametrize("distribution", ["Gaussian", "mixed and masked"])
@settings(max_examples=12)
@given(given=any_settings, ranks=any_ranks, history=st.integers(1, 3))
def test_so_it_is_with_a_gru(distribution, given, ranks, history):
    update = update_for(distribution, given | {"policy.memory": 3, "policy.history": history})
    assert fast_path.serves(update.replay.networks.actor, update.replay.config)
    actors_steps_follow_the_loss(update, ranks, fast_path.train_actor)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_so_it_is_with_every_term_on(distribution, activation):
    given = {name: choices[0] for name, choices in CHOICES.items()}
    update = update_for(distribution, given | {"policy.activation": activation})
    assert fast_path.TERMS - set(loss.terms_on(update.replay.config)) <= {"mean_penalty"}
    actors_steps_follow_the_loss(update, Ranks(1, 3), fast_path.train_actor)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("ranks", [Ranks(0, 1), Ranks(1, 3)], ids=["alone", "one of three"])
def test_the_critics_gradient_is_that_of_its_loss(activation, ranks):
    update = update_for("Gaussian", {"policy.activation": activation, "policy.hidden": [5, 4]})
    critic, inputs = update.replay.networks.critic, update.scored.critic_inputs
    optimizer = type(update.optimizer)(critic, update.replay.config.learner)
    targets = update.scored.value_target

    def objective(draw):
        return loss.critic_loss(critic.standardized(inputs[draw.rows])[:, 0], targets[draw.rows])

    share, seen = checking(update, ranks, lambda: draws, objective, optimizer.parameters)
    draws = list(update.shuffler.of_rows(share, 80, inputs.device))
    with torch.no_grad():
        fast_path.train_critic(critic, optimizer, share.ranks, draws, inputs, targets, 0.03, None)
    assert len(seen) == 4


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
def test_the_defaults_never_differentiate_a_network_by_autograd(env):
    learner, sampler = parts(env)
    networks, reached = main(learner).networks, []
    for mlp in (networks.actor.mlp, networks.critic.mlp):
        mlp.bias[-1].register_hook(reached.append)
    found = learner.update(sampler.sample(learner.snapshot(), 16).batches)
    assert found["gradient_norm/actor"] > 0
    assert not reached

    (networks.actor.mlp.bias[-1].sum() + networks.critic.mlp.bias[-1].sum()).backward()
    assert len(reached) == 2


@pytest.fixture
def new_term(monkeypatch):
    """It pulls the last biases towards 1, while `gamma` is 0.5."""
    monkeypatch.setattr(loss, "TERMS", dict(loss.TERMS))

    @loss.term(on=lambda config: config.gamma == 0.5)
    def pull(batch):
        return 50 * (batch.networks.actor.mlp.bias[-1] - 1).square().mean()


@pytest.mark.usefixtures("new_term")
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_new_term_is_in_every_minibatch_step(distribution):
    update = update_for(distribution, {"gamma": 0.5, "policy.hidden": [3]})
    assert "pull" in loss.terms_on(update.replay.config)
    actors_steps_follow_the_loss(update, Ranks(1, 3), epochs.train_actor)


@pytest.mark.usefixtures("new_term")
@pytest.mark.parametrize("rule", RULES)
def test_a_new_term_that_comes_on_in_a_run_is_lowered_and_logged_under_every_rule(rule):
    def switch_on(run):
        if run.updates == 2:
            run.set(gamma=0.5)

    result = learn("Pendulum-v1", update=rule, lr=0.01, steps=64 * 6, callbacks=switch_on)
    values = [row.get("loss/pull") for row in metrics(result.run_dir)]
    assert values[:2] == [None, None]
    assert values[2] > values[3] > values[4] > values[5]
