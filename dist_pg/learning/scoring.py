"""Today's view of stored steps: ratios, values, weights and returns, computed anew at each use."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.errors import InputError, in_user_code
from dist_pg.estimators import baselines, episodes, family, weights
from dist_pg.estimators.inputs import Inputs
from dist_pg.estimators.table import ESTIMATORS, MONTE_CARLO, whole_return
from dist_pg.experience.batch import Batch
from dist_pg.learning.assessment import assess, final_values, last_rows
from dist_pg.learning.share import Share
from dist_pg.policies.networks import ActorCritic
from dist_pg.process import user_code


@dataclass(frozen=True)
class Estimates:
    """More columns for a batch, each `[N]`, under the networks at the start of the update."""

    batch: Batch[Tensor]
    log_ratio: Tensor  # to the behavior policy
    value: Tensor
    value_target: Tensor
    weight: Tensor  # scaled to mean 1
    capped: Tensor
    advantage: Tensor  # the return less its baseline, scaled to unit size
    coefficient: Tensor  # `C_t`, the weight times the advantage


@dataclass(frozen=True)
class Scored(Estimates):
    """This rank's steps, with what the networks have made of their observations."""

    inputs: Tensor  # as in `Assessment`
    critic_inputs: Tensor
    output: Tensor  # the actor network's, which a trainable std is no part of
    start_policy: tuple[Tensor, ...]  # the distribution's `natural_form`, with that std
    start_log_prob: Tensor
    share: Share
    whole: Estimates  # of all ranks' steps

    def columns(self) -> dict[str, Tensor]:
        """These and the batch's own, by name."""
        own = {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}
        return self.batch.columns() | own


@torch.no_grad()
def score(
    networks: ActorCritic,
    batch: Batch[Tensor],
    config: Config,
    gamma: float,
    adjusted: Callable[[Inputs], Inputs] = lambda given: given,
    among: tuple[Share, Batch[Tensor]] | None = None,
) -> Scored:
    """The estimator gets what `adjusted` makes of its inputs. If `batch` is only one rank's,
    `among` has its share and that share's `outline`."""
    share, outline = among or (Share.of_all(batch.lengths), batch)
    inputs, critic_inputs, output, value, last_memory = assess(networks, batch)
    log_prob = networks.actor.distribution.log_prob(output, batch.action)
    final_value = final_values(networks, batch, last_memory)
    next_value = value.roll(-1).index_copy_(0, last_rows(batch), final_value)
    log_ratio, value, next_value = share.whole(log_prob - batch.log_prob, value, next_value)
    given = Inputs(
        log_ratio=log_ratio,
        reward=outline.reward,
        value=value,
        next_value=next_value,
        terminated=outline.terminated,
        truncated=outline.last,
        gamma=gamma,
        gae_lambda=config.gae_lambda,
        weight_cap=config.weight_cap,
        trace_cap=config.trace_cap,
        prefix_decay=config.prefix_decay,
    )
    whole = _estimates(adjusted(given), outline, config)
    return Scored(
        batch=batch,
        **{name: share.own(each) for name, each in vars(whole).items() if name != "batch"},
        inputs=inputs,
        critic_inputs=critic_inputs,
        output=output,
        start_policy=tuple(
            part.clone().expand(batch.steps, -1) if part.ndim == 1 else part
            for part in networks.actor.distribution.natural_form(output)
        ),
        start_log_prob=log_prob,
        share=share,
        whole=whole,
    )


def _estimates(given: Inputs, batch: Batch[Tensor], config: Config) -> Estimates:
    terms = _terms(config.estimator, given)
    weight = weights.scaled_to_mean_one(terms.log_weight)
    if config.estimator in MONTE_CARLO:
        advantage = terms.returns - baseline(config, terms.returns, given.value, batch)
    else:
        advantage = terms.returns - (weight * terms.returns).mean()
        # Of equal returns only the rounding is left, which must not be scaled up.
        advantage *= terms.returns.max() > terms.returns.min()
    size = (weight * advantage.double().square()).mean().sqrt().to(advantage.dtype)
    advantage = advantage / size.clamp(min=torch.finfo(size.dtype).tiny)
    return Estimates(
        batch=batch,
        log_ratio=given.log_ratio,
        value=given.value,
        value_target=terms.value_target,
        weight=weight,
        capped=torch.zeros_like(batch.last) if terms.capped is None else terms.capped,
        advantage=advantage,
        coefficient=weight * advantage,
    )


def _terms(estimator: str, given: Inputs) -> family.Terms:
    if estimator in ESTIMATORS:
        return family.terms(estimator, given)
    function = user_code.load_function(estimator, "estimator")
    # Copies, so that changing one in place cannot reach the replay.
    copies = copy.deepcopy(given)
    with in_user_code():
        terms = family.terms(function, copies)
    # A weight of 0 is allowed, and its logarithm is minus infinity.
    numbers = {
        "log_weight": terms.log_weight.max(),
        "returns": terms.returns,
        "value_target": terms.value_target,
    }
    for name, values in numbers.items():
        if not values.isfinite().all():
            raise InputError(f"The estimator {estimator} gave a {name} that is NaN or infinite.")
    return terms


def baseline(config: Config, returns: Tensor, value: Tensor, batch: Batch[Tensor]) -> Tensor:
    """What a Monte Carlo estimator subtracts from its returns.

    A whole lane is left out, not only the sample's episode: how many more episodes its
    lane holds depends on that episode's length.
    """
    lane = batch.opens_lane.cumsum(0)
    match config.learner.baseline:
        case "value" if ESTIMATORS[config.estimator].credit is whole_return:
            return episodes.at_start(value, batch.last)
        case "value":
            return value
        case "mean":
            return baselines.mean_of_others(returns, key=torch.zeros_like(lane), group=lane)
        case "timestep":
            time = episodes.timestep(batch.last)
            return baselines.mean_of_others(returns, key=time, group=lane)
        case (
            "none" | "optimal"
        ):  # The latter differs by parameter, so the `adam` rule subtracts it.
            return torch.zeros_like(returns)
