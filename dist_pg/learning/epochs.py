"""Minibatch steps on the actor's loss and on the critic's. This is the slow, plain way to do what
`fast_path.py` does without an encoder."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dist_pg.learning import fast_path, loss
from dist_pg.learning.graphs import GraphedStep
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.minibatch_steps import Rates, take_steps
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.share import Share
from dist_pg.learning.shuffling import Draw, Shuffler
from dist_pg.learning.update import Update
from dist_pg.policies import unpacking
from dist_pg.policies.mlp import Scratch
from dist_pg.policies.networks import ActorCritic

_NOT_GATHERED = "observation", "final_observation", "memory"  # Terms read `inputs`.
_OUTSIDE_A_STEP = {"window", "passes", "critic_passes", "behavior_bound"}  # Spare time moves these.
_TERM_VALUES = "term values", 0, 0


def train_actor(update: Update) -> Tensor:
    """The rules `clip` and `ppo`, which differ only in `loss.ratio_limits`."""
    optimizer, batch = update.optimizer, update.replay
    if fast_path.serves(batch.networks.actor, batch.config):
        fast_path.train_actor(update)
    elif update.graph and _is_the_same_work_each_time(batch):
        _train_actor_by_graph(update, update.graph)
    else:
        for draw in update.draws:
            update.gradient(draw)
            optimizer.step(update.lr, update.std_lr_factor)
            optimizer.adapt_axes()
    return optimizer.take_mean_norm()


def _is_the_same_work_each_time(replay: Minibatch) -> bool:
    """Segments differ in length, and the user's code may do anything."""
    has_own_code = replay.extra_loss or replay.config.policy.network
    return not (replay.networks.actor.needs_segments or has_own_code)


def _train_actor_by_graph(update: Update, graph: GraphedStep) -> None:
    """Autograd's kernels are captured too, so this serves a CNN and any of the loss's terms."""
    replay, optimizer = update.replay, update.optimizer
    columns = {name: x for name, x in replay.columns.items() if name not in _NOT_GATHERED}
    terms = loss.terms_on(replay.config)

    def step(tables: Sequence[Tensor], rates: Rates, _: Draw, scratch: Scratch) -> None:
        lr, std_lr_factor, price, charge = rates
        batch = replace(
            replay,
            columns=dict(zip(columns, tables, strict=False)),
            start_policy=tuple(tables[len(columns) :]),
            exploration_price=price,
            noise_charge=charge,
        )
        with torch.enable_grad():
            values = torch.stack(list(loss.actor_terms(batch).values()))
            optimizer.differentiate(values.sum())
        # Into a tensor that stays, since a replay runs none of this Python.
        scratch.setdefault(_TERM_VALUES, torch.empty_like(values)).copy_(values)
        optimizer.step(lr, std_lr_factor)

    def note_values() -> None:
        for name, value in zip(terms, graph.scratch[_TERM_VALUES].clone(), strict=True):
            update.term_values[name].append(value)

    rates = update.lr, update.std_lr_factor, replay.exploration_price, replay.noise_charge
    constants = *terms, str(replay.config.learner.model_dump(exclude=_OUTSIDE_A_STEP))
    tables = [*columns.values(), *replay.start_policy]
    take_steps(step, optimizer, update.draws, tables, rates, constants, graph, note_values)


def train_critic(
    networks: ActorCritic,
    optimizer: Optimizer,
    shuffler: Shuffler,
    share: Share,
    *,
    inputs: Tensor,
    age: Tensor,
    targets: Tensor,
    samples: float,
    lr: float,
    graph: GraphedStep | None = None,
) -> None:
    """It is the same under every estimator and rule. `targets` leave the values' level out."""
    critic = networks.critic
    targets = critic.normalizer.standardize(targets)
    draws = shuffler.of_rows(share, samples, targets.device)
    if critic.is_plain_mlp:
        fast_path.train_critic(critic, optimizer, share.ranks, draws, inputs, targets, lr, graph)
        return
    for draw in draws:
        features = inputs.index_select(0, draw.rows)
        if unpacking.is_packed(features):
            features = critic.features(networks.actor.normalize(features), features, age[draw.rows])
        with torch.enable_grad():
            error = loss.critic_loss(critic.standardized(features)[:, 0], targets[draw.rows])
            share.ranks.add_up(optimizer.differentiate(draw.fraction * error))
        optimizer.step(lr)
        optimizer.adapt_axes()
