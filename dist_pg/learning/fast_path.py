"""Minibatch steps for a plain MLP, without autograd's bookkeeping and, on a GPU, as CUDA graphs.
On a CPU they take a GRU too.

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
from dist_pg.policies.gru import GruByHand
from dist_pg.policies.kernels import product
from dist_pg.policies.mlp import Scratch
from dist_pg.policies.networks import Actor, Critic
from dist_pg.process.ranks import Ranks

TERMS = {"surrogate", "exploration", "precision", "entropy_bonus", "mean_penalty"}
_NUMBERS = "reference", "coefficient", "lowest", "highest"  # the columns that they read


def serves(actor: Actor, config: Config) -> bool:
    terms = loss.terms_on(config)
    is_by_hand = actor.encoder is None and (actor.cell is None or actor.action_limits.is_cpu)
    return is_by_hand and "surrogate" in terms and TERMS.issuperset(terms)


def train_actor(update: Update) -> None:
    replay, optimizer, settings = update.replay, update.optimizer, update.replay.config.learner
    actor, terms = replay.networks.actor, loss.terms_on(replay.config)
    # Side by side, so that a minibatch takes two gathers.
    packed = torch.cat([replay["action"], *(replay[name][:, None] for name in _NUMBERS)], 1)

    gru = GruByHand(actor.cell) if actor.cell else None
    gaussian = _GaussianSlope(replay) if type(actor.distribution) is Gaussian else None

    def step(tables: Sequence[Tensor], rates: Rates, draw: Draw, scratch: Scratch) -> None:
        (inputs, rest), (lr, std_lr_factor, price, charge) = tables, rates
        features = actor.encode_rows(inputs, draw.sequences, gru).features if gru else inputs
        forward = actor.mlp.forward_by_hand(features, scratch)
        if gaussian:
            slope = gaussian(forward.output, rest, price, charge, draw.fraction)
        else:
            action, numbers = rest[:, : -len(_NUMBERS)], rest[:, -len(_NUMBERS) :].unbind(1)
            columns = dict(zip(_NUMBERS, numbers, strict=True), action=action)
            batch = replace(replay, columns=columns, exploration_price=price, noise_charge=charge)
            slope = _slope_by_autograd(batch, actor.masked(forward.output, inputs), draw.fraction)
        slope = actor.mlp.backward(forward, slope, scratch)
        if gru:
            of_state = actor.mlp.layers[0][0][inputs.shape[1] :][: replay.config.policy.memory]
            gru.backward(product(slope, of_state.T))
        update.scored.share.ranks.add_up(optimizer.gradient)
        optimizer.step(lr, std_lr_factor)

    rates = update.lr, update.std_lr_factor, replay.exploration_price, replay.noise_charge
    constants = *terms, settings.mean_penalty, settings.entropy_bonus
    graph = None if gru else update.graph
    take_steps(step, optimizer, update.draws, [replay["inputs"], packed], rates, constants, graph)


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
    def step(tables: Sequence[Tensor], rates: Rates, draw: Draw, scratch: Scratch) -> None:
        forward = critic.mlp.forward_by_hand(tables[0], scratch)
        slope = (forward.output - tables[1]).mul_(draw.fraction / tables[1].shape[0])
        critic.mlp.backward(forward, slope, scratch)
        ranks.add_up(optimizer.gradient)
        optimizer.step(rates[0])

    take_steps(step, optimizer, draws, [inputs, targets[:, None]], [lr], None, graph)


class _GaussianSlope:
    """The gradient of the `TERMS` by the mean; that by the log std goes into its `grad`.

    With `z = (a - mean) / std`, that of `log pi` is `z / std` and, by the log std, `z^2 - 1`.
    """

    def __init__(self, replay: Minibatch) -> None:
        actor, self._settings = replay.networks.actor, replay.config.learner
        assert isinstance(actor.distribution, Gaussian)
        self._log_std, self._entries = actor.distribution.log_std, actor.continuous
        self._low, self._high = actor.action_limits[:, :, None]

    def __call__(
        self,
        mean: Tensor,
        packed: Tensor,
        price: float | Tensor,
        charge: float | Tensor,
        fraction: float,
    ) -> Tensor:
        settings, log_std, per_row = self._settings, self._log_std, fraction / mean.shape[0]
        # With the rows last, since torch vectorizes only along the last axis.
        mean, packed = mean.t().contiguous(), packed.t().contiguous()
        action, (reference, coefficient, lowest, highest) = (
            packed[: self._entries],
            packed[self._entries :].unbind(),
        )
        std = log_std.exp().unsqueeze(1)
        noise = action.sub_(mean).div_(std)
        square = noise * noise
        level = log_std.sum().add_(self._entries * LOG_SQRT_TAU)
        log_q = reference.add_(level).add_(square.sum(0), alpha=0.5).neg_()
        is_beyond = log_q.clamp(lowest, highest) != log_q
        by_log_prob = log_q.exp_().mul_(coefficient).masked_fill_(is_beyond, 0).mul_(-per_row)
        slope = noise.mul_(by_log_prob).div_(std)
        if settings.exploration:
            outside = mean - mean.maximum(self._low).minimum(self._high)
            slope.add_(outside.mul_(price), alpha=2 * loss.OUTSIDE_WEIGHT * per_row)
        if settings.mean_penalty:
            slope.add_(mean, alpha=2 * settings.mean_penalty * per_row)

        if (by_log_std := log_std.grad) is not None:
            torch.sub(square @ by_log_prob, by_log_prob.sum(), out=by_log_std)
            if settings.exploration:
                by_log_std -= (log_std <= loss.WIDEST_LOG_STD).to(std.dtype) * (price * fraction)
                by_log_std += (log_std >= loss.PRECISE_LOG_STD).to(std.dtype) * (charge * fraction)
            if settings.entropy_bonus:
                by_log_std -= settings.entropy_bonus * fraction
        return slope.t()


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
