"""Maximum-likelihood cloning: the policy gradient with every coefficient equal to 1."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.estimators.episodes import sum_to_end
from dist_pg.experience.batch import Batch
from dist_pg.learning.assessment import assess
from dist_pg.learning.epochs import train_critic
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.share import Share
from dist_pg.learning.shuffling import Shuffler
from dist_pg.policies.distributions import log_stds_in
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import ActorCritic

_STD_LR_FACTOR = 4.0  # A demonstrator's noise is far from where a std starts.


@torch.no_grad()
def clone(
    networks: ActorCritic, batch: Batch[Tensor], config: Config, *, epochs: int, seed: int
) -> Iterator[float]:
    """Fit the actor, yielding each epoch's mean log-likelihood, then the critic to the returns."""
    actor, settings = networks.actor, config.learner
    # A small dataset would otherwise get a single step in each epoch.
    minibatch = min(settings.minibatch, max(batch.steps // 4, 64))
    shuffler, share = Shuffler(minibatch, np.random.default_rng(seed)), Share.of_all(batch.lengths)
    optimizer = Optimizer(actor, settings, log_stds=log_stds_in(actor))
    networks.update_normalizers(batch.observation)
    inputs = actor.prepare(batch.observation, Sequences(batch.lengths, batch.memory))

    for epoch in range(epochs):
        likelihoods = []
        for rows, _, sequences in shuffler.for_actor(actor, batch, share, batch.steps):
            with torch.enable_grad():
                output = actor.output_for(inputs[rows], sequences)
                log_prob = actor.distribution.log_prob(output, batch.action[rows])
                optimizer.differentiate(-log_prob.mean())
            optimizer.step(config.lr * (1 - epoch / epochs), _STD_LR_FACTOR)
            likelihoods.append(log_prob.detach())
        yield torch.cat(likelihoods).mean().item()

    # Training that starts from the clone would undo it, were its advantages all noise.
    returns = sum_to_end(batch.reward, batch.last, config.gamma)
    networks.critic.level.gamma.fill_(config.gamma)
    networks.critic.rescale(returns)
    train_critic(
        networks,
        Optimizer(networks.critic, settings),
        shuffler,
        share,
        inputs=assess(networks, batch).critic_inputs,
        age=batch.age,
        targets=returns,
        samples=settings.critic_passes * batch.steps,
        lr=settings.critic_lr,
    )
