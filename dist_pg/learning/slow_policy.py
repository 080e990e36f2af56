"""A running mean of the actor's weights, for the loss's term `slow_policy`."""

import torch
from torch import Tensor

from dist_pg.learning.scoring import Scored
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor

UPDATES = 20  # over which it follows


class SlowPolicy:
    """It is not saved, so a resumed run's starts at the policy itself."""

    def __init__(self, actor: Actor, weights: Tensor) -> None:
        """The actor's parameters are views of `weights`."""
        self._actor, self._weights = actor, weights
        self._mean: Tensor | None = None

    def follow(self, scored: Scored) -> Tensor:
        """Call it once for each update. Returns its distributions, like the column `teacher`."""
        actor, batch, own = self._actor, scored.batch, self._weights.clone()
        self._mean = own if self._mean is None else self._mean.lerp(own, 1 / UPDATES)
        self._weights.copy_(self._mean)
        try:
            output = actor.output_for(scored.inputs, Sequences(batch.lengths, batch.memory))
            parts = actor.distribution.natural_form(output)
            rows = (x.expand(len(output), -1) if x.ndim == 1 else x.flatten(1) for x in parts)
            return torch.cat(list(rows), 1)
        finally:
            self._weights.copy_(own)
