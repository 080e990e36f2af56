"""A policy's return with no simulator, and whether the figure can be believed."""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dist_pg.estimators import off_policy, weights
from dist_pg.experience.batch import Batch
from dist_pg.learning.assessment import assess
from dist_pg.policies.networks import ActorCritic

RESAMPLES = 2000
MIN_EFFECTIVE_EPISODES = 10
MAX_MEAN_WEIGHT_ERROR = 10  # a factor; the true mean weight is 1

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Estimate:
    """With a 95% percentile bootstrap interval over episodes. None where it means nothing."""

    value: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class OffPolicyEvaluation:
    episodes: int
    behavior_return: float
    ordinary: Estimate
    per_decision: Estimate
    self_normalized: Estimate
    doubly_robust: Estimate
    ess: float  # a fraction of the episodes
    collapsed: bool


@torch.no_grad()
def evaluate(
    networks: ActorCritic, batch: Batch[Tensor], *, gamma: float, seed: int
) -> OffPolicyEvaluation:
    """Of the stochastic policy, from whole episodes."""
    assessment = assess(networks, batch)
    log_prob = networks.actor.distribution.log_prob(assessment.output, batch.action)
    terms = off_policy.episode_terms(
        log_ratio=(log_prob - batch.log_prob).double(),
        reward=batch.reward.double(),
        value=assessment.value.double(),
        last=batch.last,
        gamma=gamma,
    )
    count = len(terms.returns)
    ess = weights.effective_fraction(weights.scaled_to_mean_one(terms.log_weight)).item()
    log_mean_weight = terms.log_weight.logsumexp(0).item() - math.log(count)
    collapsed = ess * count < min(MIN_EFFECTIVE_EPISODES, count / 2)
    collapsed |= not abs(log_mean_weight) <= math.log(MAX_MEAN_WEIGHT_ERROR)  # A NaN too.
    if collapsed:
        log.warning(
            "The importance weights have collapsed, so there are no estimates: "
            "%d episodes count as %.1f, and the mean weight is 10^%.1f instead of 1. "
            "Collect data with a policy closer to this one.",
            count,
            ess * count,
            log_mean_weight / math.log(10),
        )
    values = off_policy.estimates(terms, torch.ones(count).double() / count)
    if collapsed:
        estimates = dict.fromkeys(values, Estimate(None, None, None))
    elif count < MIN_EFFECTIVE_EPISODES:  # A bootstrap of so few is far too narrow.
        estimates = {name: Estimate(_finite(each), None, None) for name, each in values.items()}
    else:
        estimates = _bootstrap(terms, values, torch.Generator().manual_seed(seed))
    return OffPolicyEvaluation(
        episodes=count,
        behavior_return=terms.returns.mean().item(),
        **estimates,
        ess=ess,
        collapsed=collapsed,
    )


def _bootstrap(
    terms: off_policy.EpisodeTerms, values: dict[str, Tensor], generator: torch.Generator
) -> dict[str, Estimate]:
    count = len(terms.returns)
    resampled = []
    for _ in range(RESAMPLES):
        draws = torch.randint(count, (count,), generator=generator).bincount(minlength=count)
        resampled.append(off_policy.estimates(terms, draws.double() / count))
    found = {}
    for name, value in values.items():
        spread = torch.stack([estimates[name] for estimates in resampled])
        found[name] = Estimate(
            *map(_finite, (value, spread.quantile(0.025), spread.quantile(0.975)))
        )
    return found


def _finite(value: Tensor) -> float | None:
    return value.item() if value.isfinite() else None
