"""Fitting the critic, which is the same under every estimator and update rule."""

import torch
from torch import Tensor

from dist_pg.learning.adam import Adam
from dist_pg.learning.minibatches import Shuffler
from dist_pg.policies.agent import Critic


def fit(
    critic: Critic,
    optimizer: Adam,
    shuffler: Shuffler,
    *,
    features: Tensor,
    targets: Tensor,
    samples: float,
    lr: float,
) -> None:
    """Minibatch steps on the squared error. `targets` are in units of reward."""
    standardized = critic.normalizer.standardize(targets)[:, None]
    for rows, weight, _ in shuffler.of_rows(len(targets), samples, targets.device):
        _backward(
            critic, features.index_select(0, rows), standardized.index_select(0, rows), weight
        )
        shuffler.team.add_up(optimizer.gradient)
        optimizer.ascend(lr)


def _backward(critic: Critic, features: Tensor, targets: Tensor, weight: float) -> None:
    """Overwrite each parameter's `grad` with the direction that lowers the error."""
    if critic.encoder is None:
        activations = critic.mlp.activations(features)
        critic.mlp.backward(activations, targets.sub_(activations[-1]).mul_(weight))
        return
    with torch.enable_grad():
        values = critic.standardized(features)
    critic.zero_grad(set_to_none=False)
    values.backward((targets - values.detach()) * weight)
