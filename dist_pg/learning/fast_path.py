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
from dist_pg.policies.kernels import Array, as_array, library, product, transposed
from dist_pg.policies.mlp import MlpByHand, Scratch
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

    mlp, gru = MlpByHand(actor.mlp), GruByHand(actor.cell) if actor.cell else None
    gaussian = _GaussianSlope(replay) if type(actor.distribution) is Gaussian else None
    first_weight = as_array(actor.mlp.layers[0][0])
    state_weight = first_weight[actor.visible_features :][: replay.config.policy.memory]

    def step(tables: Sequence[Array], rates: Rates, draw: Draw, scratch: Scratch) -> None:
        (inputs, rest), (lr, std_lr_factor, price, charge) = tables, rates
        if gru:
            encoded = actor.encode_rows(torch.as_tensor(inputs), draw.sequences, gru)
            inputs = as_array(encoded.features)
        output = mlp.forward(inputs, scratch)
        if gaussian:
            slope = gaussian(output, rest, price, charge, draw.fraction)
        else:
            batch = replace(replay, exploration_price=price, noise_charge=charge)
            slope = _slope_by_autograd(batch, draw, *map(torch.as_tensor, (inputs, output, rest)))
        slope = mlp.backward(slope, scratch)
        if gru:
            gru.backward(product(slope, state_weight.T))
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
    mlp = MlpByHand(critic.mlp)

    def step(tables: Sequence[Array], rates: Rates, draw: Draw, scratch: Scratch) -> None:
        error = mlp.forward(tables[0], scratch) - tables[1]
        mlp.backward(error * (draw.fraction / error.shape[0]), scratch)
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
        log_std, self._entries = actor.distribution.log_std, actor.continuous
        self._log_std = as_array(log_std)
        self._by_log_std = None if log_std.grad is None else as_array(log_std.grad)
        self._low, self._high = as_array(actor.action_limits)[:, :, None]

    def __call__(
        self,
        mean: Array,
        packed: Array,
        price: float | Tensor,
        charge: float | Tensor,
        fraction: float,
    ) -> Array:
        settings, log_std, per_row = self._settings, self._log_std, fraction / mean.shape[0]
        numbers, mean, packed = library(mean), transposed(mean), transposed(packed)
        reference, coefficient, lowest, highest = packed[self._entries :]
        std = numbers.exp(log_std)[:, None]
        noise = (packed[: self._entries] - mean) / std
        square = noise * noise
        level = log_std.sum() + self._entries * LOG_SQRT_TAU
        log_q = -0.5 * square.sum(0) - level - reference
        is_within = (lowest <= log_q) & (log_q <= highest)
        by_log_prob = numbers.where(is_within, numbers.exp(log_q) * coefficient, 0) * -per_row
        slope = noise * by_log_prob / std
        if settings.exploration:
            outside = mean - numbers.minimum(numbers.maximum(mean, self._low), self._high)
            slope += outside * price * (2 * loss.OUTSIDE_WEIGHT * per_row)
        if settings.mean_penalty:
            slope += mean * (2 * settings.mean_penalty * per_row)

        if (by_log_std := self._by_log_std) is not None:
            numbers.subtract(square @ by_log_prob, by_log_prob.sum(), out=by_log_std)
            if settings.exploration:
                whole = numbers.full_like(log_std, fraction)
                by_log_std -= whole * price * (log_std <= loss.WIDEST_LOG_STD)
                by_log_std += whole * charge * (log_std >= loss.PRECISE_LOG_STD)
            if settings.entropy_bonus:
                by_log_std -= settings.entropy_bonus * fraction
        return slope.T


@torch.enable_grad()
def _slope_by_autograd(
    batch: Minibatch, draw: Draw, inputs: Tensor, output: Tensor, packed: Tensor
) -> Array:
    """The same for any other distribution, from `loss.py` itself."""
    actor, (action, numbers) = batch.networks.actor, packed.tensor_split([-len(_NUMBERS)], 1)
    columns = dict(zip(_NUMBERS, numbers.unbind(1), strict=True), action=action)
    output = actor.masked(output.contiguous(), inputs).detach().requires_grad_()
    terms = loss.actor_terms(replace(batch, columns=columns, given_output=output))
    own = list(actor.distribution.parameters())
    total = torch.stack(list(terms.values())).sum() * draw.fraction
    slope, *by_own = torch.autograd.grad(total, [output, *own])
    for parameter, gradient in zip(own, by_own, strict=True):
        assert parameter.grad is not None
        parameter.grad.copy_(gradient)
    return as_array(slope.contiguous())
