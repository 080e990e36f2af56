"""Whether a run has ended better than a random policy, and if not, the likeliest cause."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median, pstdev
from typing import NamedTuple

from dist_pg.config import Config
from dist_pg.progress.advice import LOW_ESS, LOW_STD_SHARE

_STANDARD_ERRORS = 2
FEW_UPDATES = 30


class Returns(NamedTuple):
    mean: float
    std: float
    episodes: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Returns":
        return cls(fmean(returns), pstdev(returns), len(returns))

    def beats(self, other: "Returns") -> bool:
        """By more than chance would give."""
        variance = sum(each.std**2 / max(each.episodes - 1, 1) for each in (self, other))
        return self.mean - other.mean > _STANDARD_ERRORS * math.sqrt(variance)


def diagnosis(
    config: Config,
    rows: Sequence[Mapping[str, float]],
    *,
    random: Returns,
    evaluation: Returns,
    training: Returns | None,
) -> str | None:
    """None if the policy is better. `training` has more episodes, but of sampled actions."""
    if training and training.beats(random):
        # A few episodes may happen to have no spread.
        unsure = evaluation._replace(std=max(evaluation.std, training.std))
        keeps_half = evaluation.mean > (random.mean + training.mean) / 2
        if keeps_half or not training.beats(unsure):
            return None
        return (
            f"The policy needs its randomness: it earns {training.mean:.4g} with sampled actions "
            f"and {evaluation.mean:.4g} without, where a random one earns {random.mean:.4g}. Act "
            "with deterministic=False, train on, or set policy.memory if states that differ look "
            "alike."
        )
    if evaluation.beats(random):
        return None
    return (
        f"The policy is not measurably better than a random one: it earns {evaluation.mean:.4g}, "
        f"against {random.mean:.4g}. The likeliest cause: {_likeliest_cause(config, rows)}."
    )


def _likeliest_cause(config: Config, rows: Sequence[Mapping[str, float]]) -> str:
    def usual(name: str) -> float:
        return median([row[name] for row in rows if name in row] or [math.nan])

    def last(name: str) -> float:
        return next((row[name] for row in reversed(rows) if name in row), math.nan)

    kl, updates = usual("policy/kl"), last("learner/updates")
    signs = {
        "the rewards have shown nothing but a constant or a cost of effort. Check the reward, and "
        "pay for progress as well as success": usual("exploration/need") > 0.5,
        f"too few updates ({updates:.0f}). Raise steps": updates < FEW_UPDATES,
        f"an update hardly changes the policy (policy/kl {kl:.1g}). Raise lr, or leave it on "
        "auto": kl < 1e-4,
        f"each update changes the policy too much (policy/kl {kl:.2g}). Lower lr, or leave it on "
        "auto": kl > 0.15,
        "the importance weights have collapsed. Lower lag, prefix_decay or learner.window": usual(
            "weights/ess"
        )
        < LOW_ESS,
        "the policy stopped exploring. Raise learner.exploration or policy.initial_std": usual(
            "policy/std"
        )
        < LOW_STD_SHARE * config.policy.initial_std,
        "most actions lie outside their range, and are clipped. Check the action space, or lower "
        "policy.initial_std": usual("policy/clipped_actions") > 0.8,
        f"gamma {config.gamma:g} may hide a payoff that comes late. Leave it on auto": (
            "gamma" not in config.on_auto and (1 - config.gamma) * last("episode/length") > 10
        ),
    }
    return next(
        (cause for cause, holds in signs.items() if holds),
        "no metric shows a fault in learning, so the observation may not show what the best action "
        "depends on, or actions may hardly change the reward. Check both, try policy.memory, or "
        "raise steps",
    )
