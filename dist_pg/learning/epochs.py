"""Minibatch steps on the actor's loss and on the critic's. This is the slow, plain way to do what
`fast_path.py` does for a plain MLP."""

import torch
from torch import Tensor

from dist_pg.learning import fast_path, loss
from dist_pg.learning.graphs import GraphedStep
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.share import Share
from dist_pg.learning.shuffling import Shuffler
from dist_pg.learning.update import Update
from dist_pg.policies import unpacking
from dist_pg.policies.networks import ActorCritic


def train_actor(update: Update) -> Tensor:
    """The rules `clip` and `ppo`, which differ only in `loss.ratio_limits`."""
    optimizer, batch = update.optimizer, update.replay
    if fast_path.serves(batch.networks.actor, batch.config):
        fast_path.train_actor(update)
        return optimizer.take_mean_norm()
    for draw in update.draws:
        update.gradient(draw)
        optimizer.step(update.lr, update.std_lr_factor)
        optimizer.adapt_axes()
    return optimizer.take_mean_norm()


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
