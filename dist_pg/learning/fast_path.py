"""Minibatch steps for a plain MLP, without autograd's bookkeeping and, on a GPU, as CUDA graphs.

At these sizes that bookkeeping costs as much as the arithmetic. Nothing here needs to change for a
new term of the loss: while one that is not in `TERMS` is on, the actor takes the plain way.
tests/learning/test_fast_path.py holds these gradients to those of `loss.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.learning import loss
from dist_pg.learning.graphs import GraphedStep
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.minibatch_steps import Rates, take_steps
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.shuffling import Draw
from dist_pg.learning.update import Update
from dist_pg.policies.constants import LOG_SQRT_TAU
from dist_pg.policies.distributions import Gaussian
from dist_pg.policies.mlp import Scratch
from dist_pg.policies.networks import Actor, Critic
from dist_pg.process.ranks import Ranks

TERMS = {"surrogate", "exploration", "precision", "entropy_bonus", "mean_penalty"}
_NUMBERS = "reference", "coefficient", "lowest", "highest"  # the columns that they read


def serves(actor: Actor, config: Config) -> bool:
    terms = loss.terms_on(config)
    return actor.is_plain_mlp and "surrogate" in terms and TERMS.issuperset(terms)


def train_actor(update: Update) -> None:
    replay, optimizer, settings = update.replay, update.optimizer, update.replay.config.learner
    actor, terms = replay.networks.actor, loss.terms_on(replay.config)
    # Side by side, so that a minibatch takes two gathers.
    packed = torch.cat([replay["action"], *(replay[name][:, None] for name in _NUMBERS)], 1)

    def step(tables: Sequence[Tensor], rates: Rates, fraction: float, scratch: Scratch) -> None:
        (inputs, rest), (lr, std_lr_factor, price, charge) = tables, rates
        action, numbers = rest[:, : -len(_NUMBERS)], rest[:, -len(_NUMBERS) :].unbind(1)
        forward = actor.mlp.forward_by_hand(inputs, scratch)
        output = actor.masked(forward.output, inputs)
        if type(actor.distribution) is Gaussian:
            log_std = actor.distribution.log_std
            slope = _gaussian_slope(output, log_std, action, numbers, fraction)
            _add_gaussian_terms(slope, output, log_std, price, charge, fraction, replay)
        else:
            columns = dict(zip(_NUMBERS, numbers, strict=True), action=action)
            batch = replace(replay, columns=columns, exploration_price=price, noise_charge=charge)
            slope = _slope_by_autograd(batch, output, fraction)
        actor.mlp.backward(forward, slope, scratch)
        update.scored.share.ranks.add_up(optimizer.gradient)
        optimizer.step(lr, std_lr_factor)

    rates = update.lr, update.std_lr_factor, replay.exploration_price, replay.noise_charge
    constants = *terms, settings.mean_penalty, settings.entropy_bonus
    take_steps(
        step, optimizer, update.draws, [replay["inputs"], packed], rates, constants, update.graph
    )


def train_critic(
    critic: Critic,
    optimizer: Optimizer,
    ranks: Ranks,
    draws: Iterable[Draw],
    inputs: Tensor,
    targets: Tensor,
    lr: float,
    graph: GraphedStep | None,
) -> None:
    def step(tables: Sequence[Tensor], rates: Rates, fraction: float, scratch: Scratch) -> None:
        forward = critic.mlp.forward_by_hand(tables[0], scratch)
        slope = (forward.output - tables[1]).mul_(fraction / len(tables[1]))
        critic.mlp.backward(forward, slope, scratch)
        ranks.add_up(optimizer.gradient)
        optimizer.step(rates[0])

    take_steps(step, optimizer, draws, [inputs, targets[:, None]], [lr], None, graph)


def _gaussian_slope(
    mean: Tensor,
    log_std: Tensor,
    action: Tensor,
    numbers: Sequence[Tensor],
    fraction: float,
) -> Tensor:
    """The surrogate's gradient by `mean`; that by `log_std` goes into its `grad`.

    With `z = (a - mean) / std`, that of `log pi` is `z / std` and, by the log std, `z^2 - 1`.
    """
    (reference, coefficient, lowest, highest), per_row = numbers, fraction / len(mean)
    std = log_std.exp()[:, None]
    # As [action size, N], since torch vectorizes only along the last axis.
    noise = (action - mean).T.contiguous().div_(std)
    square = noise * noise
    level = log_std.sum().neg_().sub_(len(std) * LOG_SQRT_TAU)
    log_q = torch.add(level, square.sum(0), alpha=-0.5).sub_(reference)
    is_beyond = log_q.clamp(lowest, highest) != log_q
    by_log_prob = log_q.exp_().mul_(coefficient).masked_fill_(is_beyond, 0).mul_(-per_row)
    if log_std.grad is not None:
        torch.sub(square @ by_log_prob, by_log_prob.sum(), out=log_std.grad)
    return noise.mul_(by_log_prob).div_(std).T


def _add_gaussian_terms(
    slope: Tensor,
    mean: Tensor,
    log_std: Tensor,
    price: float | Tensor,
    charge: float | Tensor,
    fraction: float,
    replay: Minibatch,
) -> None:
    """To `slope` and to `log_std.grad`, the gradients of the other `TERMS`."""
    settings, per_row = replay.config.learner, fraction / len(mean)
    if settings.exploration:
        outside = mean - mean.clamp(*replay.networks.actor.action_limits)
        slope.add_(outside.mul_(price), alpha=2 * loss.OUTSIDE_WEIGHT * per_row)
    if settings.exploration and log_std.grad is not None:
        log_std.grad -= (log_std <= loss.WIDEST_LOG_STD).to(mean.dtype) * (price * fraction)
        log_std.grad += (log_std >= loss.PRECISE_LOG_STD).to(mean.dtype) * (charge * fraction)
    if settings.entropy_bonus and log_std.grad is not None:
        log_std.grad -= settings.entropy_bonus * fraction
    if settings.mean_penalty:
        slope.add_(mean, alpha=2 * settings.mean_penalty * per_row)


@torch.enable_grad()
def _slope_by_autograd(batch: Minibatch, output: Tensor, fraction: float) -> Tensor:
    """The same for any other distribution, from `loss.py` itself."""
    output = output.detach().requires_grad_()
    terms = loss.actor_terms(replace(batch, given_output=output))
    own = list(batch.networks.actor.distribution.parameters())
    total = torch.stack(list(terms.values())).sum() * fraction
    slope, *by_own = torch.autograd.grad(total, [output, *own])
    for parameter, gradient in zip(own, by_own, strict=True):
        assert parameter.grad is not None
        parameter.grad.copy_(gradient)
    return slope
