"""Fitting the critic, which is the same under every estimator and update rule."""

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
        activations = critic.mlp.activations(features.index_select(0, rows))
        shortfall = standardized.index_select(0, rows).sub_(activations[-1])
        critic.mlp.backward(activations, shortfall.mul_(weight))
        shuffler.team.add_up(optimizer.gradient)
        optimizer.ascend(lr)
