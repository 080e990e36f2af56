"""Fitting the critic, which is the same under every estimator and update rule."""

import numpy as np
from torch import Tensor

from dist_pg.learning import minibatches
from dist_pg.learning.adam import Adam
from dist_pg.policies.agent import Critic


def fit(
    critic: Critic,
    optimizer: Adam,
    features: Tensor,
    targets: Tensor,
    *,
    samples: float,
    minibatch: int,
    lr: float,
    generator: np.random.Generator,
) -> None:
    """Minibatch steps on the squared error. `targets` are in units of reward."""
    standardized = critic.normalizer.standardize(targets)[:, None]
    for rows in minibatches.of_rows(
        len(targets), samples=samples, size=minibatch, generator=generator, device=targets.device
    ):
        activations = critic.mlp.activations(features.index_select(0, rows))
        shortfall = standardized.index_select(0, rows).sub_(activations[-1])
        critic.mlp.backward(activations, shortfall.div_(len(rows)))
        optimizer.ascend(lr)
