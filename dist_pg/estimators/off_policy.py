"""A policy's return, estimated from another policy's whole episodes."""

from dataclasses import dataclass

from torch import Tensor

from dist_pg.estimators import episodes, weights


@dataclass(frozen=True)
class EpisodeTerms:
    """One number per episode. With `w_t = rho_0 ... rho_t`, each estimate is a plain mean."""

    log_weight: Tensor  # of the product W of all the episode's ratios
    returns: Tensor  # G_0
    ordinary: Tensor  # W * G_0
    per_decision: Tensor  # sum_t gamma^t w_t r_t
    doubly_robust: Tensor  # sum_t gamma^t (w_t r_t - (w_t - w_{t-1}) V(o_t))


def episode_terms(
    *, log_ratio: Tensor, reward: Tensor, value: Tensor, last: Tensor, gamma: float
) -> EpisodeTerms:
    """The values are a control variate of mean zero: wrong ones add variance but no bias."""
    first = episodes.first_steps(last)
    log_prefix = weights.log_prefix(log_ratio, last, 1.0)
    weight = log_prefix.exp()
    earlier_weight = weight.roll(1, 0).masked_fill(first, 1)

    def total(terms: Tensor) -> Tensor:
        return episodes.sum_to_end(terms, last, gamma)[first]

    log_weight, returns = weights.log_episode_product(log_ratio, last)[first], total(reward)
    return EpisodeTerms(
        log_weight=log_weight,
        returns=returns,
        ordinary=log_weight.exp() * returns,
        per_decision=total(weight * reward),
        doubly_robust=total(weight * reward - (weight - earlier_weight) * value),
    )


def estimates(terms: EpisodeTerms, share: Tensor) -> dict[str, Tensor]:
    """The four estimates, where each episode counts by `share`: `[..., episodes]`, summing to 1."""
    return {
        "ordinary": share @ terms.ordinary,
        "per_decision": share @ terms.per_decision,
        "self_normalized": (share.log() + terms.log_weight).softmax(-1) @ terms.returns,
        "doubly_robust": share @ terms.doubly_robust,
    }
