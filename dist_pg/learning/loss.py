"""What the learner minimizes. docs/estimators.md has the same formulas, under "The loss".

The actor's loss is the sum of the terms below that are on, under every update rule. To add a term,
write one more function with `@term`; ordinary autograd differentiates it. It gets a `Minibatch`,
returns one number, and is logged as `loss/NAME`. The rules `adam`, `natural` and `trpo` have no
epochs: they differentiate and log each term once, at the start of the update.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.scoring import Scored
from dist_pg.policies.constants import IMPOSSIBLE

WIDEST_LOG_STD, PRECISE_LOG_STD, OUTSIDE_WEIGHT = math.log(0.8), math.log(0.1), 8.0

TermFunction = Callable[[Minibatch], Tensor]


class Term(NamedTuple):
    function: TermFunction
    is_on: Callable[[Config], object]


TERMS: dict[str, Term] = {}


def term(on: Callable[[Config], object]) -> Callable[[TermFunction], TermFunction]:
    """The function is part of the actor's loss in each update for which `on(config)` is true."""

    def add(function: TermFunction) -> TermFunction:
        TERMS[function.__name__] = Term(function, on)
        return function

    return add


def terms_on(config: Config) -> list[str]:
    return [name for name, each in TERMS.items() if each.is_on(config)]


def actor_terms(batch: Minibatch) -> dict[str, Tensor]:
    """The actor's loss is their sum."""
    return {name: TERMS[name].function(batch) for name in terms_on(batch.config)}


@term(on=lambda config: config.learner.reward_weight)
def surrogate(batch: Minibatch) -> Tensor:
    """`-mean(C_t * q_t)`, with `q_t` held within its limits (Schulman et al., 2017).

    At `q = 1` its gradient is minus the estimate, `mean(C_t * grad log pi)`.
    """
    log_q = batch.policy.log_prob(batch["action"]) - batch["reference"]
    q = log_q.clamp(batch["lowest"], batch["highest"]).exp()
    return -(batch["coefficient"] * q).mean()


def ratio_limits(scored: Scored, config: Config) -> dict[str, Tensor]:
    """The columns of `surrogate`: its weighted `C`, what `log q` is measured from, and its limits.

    Where the advantage is positive, `q <= min(1 + eps, c / rho)`, and elsewhere
    `q >= max(1 - eps, 1 / (c * rho))`. `eps` bounds this update, and `c` all that reuse the step.
    Measuring `q` from the start of the update, and not from the policy that sampled, is the
    decoupled objective of Hilton, Cobbe and Schulman (2022).
    """
    rule, settings = config.update, config.learner
    eps = settings.clip_range if rule in ("clip", "ppo") else math.inf
    log_c = math.log(settings.behavior_bound) if rule in ("clip", "natural", "trpo") else math.inf
    highest = (log_c - scored.log_ratio).clamp(max=math.log1p(eps))
    lowest = (-log_c - scored.log_ratio).clamp(min=math.log1p(-eps) if eps < 1 else -math.inf)
    rises = scored.advantage > 0
    return {
        "coefficient": scored.coefficient * settings.reward_weight,
        "reference": scored.batch.log_prob if rule == "ppo" else scored.start_log_prob,
        "lowest": lowest.masked_fill(rises, -math.inf),
        "highest": highest.masked_fill(~rises, math.inf),
    }


@term(on=lambda config: config.learner.exploration)
def exploration(batch: Minibatch) -> Tensor:
    """`-price * mean(sum over the action's entries of b)`, where `b` is a log barrier.

    For a Box entry `b = log min(std, 0.8) - 8 * (how far the mean is out of range)^2`: noise that
    is clipped costs nothing and finds nothing. For a choice, `b` is the mean log-probability of its
    allowed values. Unlike the entropy's, that pull does not vanish as a value's probability does.
    """
    policy, barriers = batch.policy, []
    if policy.has_box:
        outside = policy.mean - policy.mean.detach().clamp(*batch.networks.actor.action_limits)
        barriers.append(policy.log_std.clamp(max=WIDEST_LOG_STD) - OUTSIDE_WEIGHT * outside**2)
    if policy.has_choices:
        is_allowed = policy.logits > IMPOSSIBLE / 2
        barriers.append(policy.logits.where(is_allowed, 0).sum(-1) / is_allowed.sum(-1))
    return -batch.exploration_price * torch.cat(barriers, 1).sum(1).mean()


@term(on=lambda config: config.learner.exploration)
def precision(batch: Minibatch) -> Tensor:
    """`charge * mean(sum over the Box entries of log max(std, 0.1))`, as the run nears its end."""
    if not batch.policy.has_box:
        return batch["coefficient"].new_zeros(())
    return batch.noise_charge * batch.policy.log_std.clamp(min=PRECISE_LOG_STD).sum(1).mean()


@term(on=lambda config: config.learner.entropy_bonus)
def entropy_bonus(batch: Minibatch) -> Tensor:
    """`-entropy_bonus * mean(H(pi))`."""
    return -batch.config.learner.entropy_bonus * batch.policy.entropy().mean()


@term(on=lambda config: config.learner.mean_penalty)
def mean_penalty(batch: Minibatch) -> Tensor:
    """`mean_penalty * mean(|mean of pi|^2)`."""
    return batch.config.learner.mean_penalty * batch.policy.mean.square().sum(1).mean()


@term(on=lambda config: config.teacher and config.learner.teacher_weight)
def teacher(batch: Minibatch) -> Tensor:
    """`teacher_weight * mean(KL(teacher || pi))`, at the student's states (Ross et al., 2011)."""
    return batch.config.learner.teacher_weight * batch.kl_from("teacher").mean()


@term(on=lambda config: config.learner.slow_policy)
def slow_policy(batch: Minibatch) -> Tensor:
    """`slow_policy * mean(KL(slow || pi))`, where `slow` has a running mean of the weights.

    It damps the circles in which two players would chase each other, and has no pull once they
    rest (Sokota et al., 2023).
    """
    return batch.config.learner.slow_policy * batch.kl_from("slow_policy").mean()


@term(on=lambda config: config.learner.symmetry)
def symmetry(batch: Minibatch) -> Tensor:
    """`symmetry * mean((m(mirrored o) - mirrored m(o))^2)`, of the mean `m` (Yu et al., 2018)."""
    assert batch.mirror
    mirrored = batch.policy_for(batch["mirrored_inputs"]).mean
    error = mirrored - batch.mirror.action(batch.policy.mean)
    return batch.config.learner.symmetry * error.square().mean()


@term(on=lambda config: config.policy.shared_encoder)
def shared_critic(batch: Minibatch) -> Tensor:
    """Half the critic's loss, as a function of the encoder that it shares with the actor."""
    critic, encoded = batch.networks.critic, batch.encoded.features
    features = torch.cat([encoded, batch["critic_inputs"][:, encoded.shape[1] :]], 1)
    target = critic.normalizer.standardize(
        critic.without_level(batch["value_target"], batch["age"])
    )
    return 0.5 * critic_loss(critic.standardized(features)[:, 0], target)


@term(on=lambda config: config.learner.extra_loss)
def extra(batch: Minibatch) -> Tensor:
    """The user's `learner.extra_loss`."""
    assert batch.extra_loss
    return batch.extra_loss(batch)


def critic_loss(value: Tensor, target: Tensor) -> Tensor:
    """`mean((V(o_t) - target_t)^2) / 2`, with both in standard deviations of the targets."""
    return 0.5 * (value - target).square().mean()
