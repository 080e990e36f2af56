"""What an update rule is given, and the gradient of the actor's loss by autograd."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from dist_pg.learning import loss
from dist_pg.learning.graphs import GraphedStep
from dist_pg.learning.minibatch import Minibatch
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.scoring import Scored
from dist_pg.learning.shuffling import Draw, Shuffler


@dataclass(frozen=True)
class Update:
    """Of one policy's actor."""

    replay: Minibatch  # all of it
    scored: Scored
    optimizer: Optimizer
    shuffler: Shuffler
    fresh_steps: int
    lr_scale: float  # multiplies `lr` and `learner.kl_budget`
    std_lr_factor: float  # a trainable std's learning rate, as a multiple of the rest's
    graph: GraphedStep | None = None
    term_values: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))

    @property
    def lr(self) -> float:
        return self.replay.config.lr * self.lr_scale

    @cached_property
    def draws(self) -> list[Draw]:
        """The minibatches of a rule that has epochs. They are drawn when first asked for."""
        samples = self.replay.config.learner.passes * self.fresh_steps
        actor, scored = self.replay.networks.actor, self.scored
        return list(self.shuffler.for_actor(actor, scored.batch, scored.share, samples))

    def gradient(self, draw: Draw | None = None, **columns: Tensor) -> Tensor:
        """Of all ranks' loss on `draw`, or else on the replay. It is `optimizer.gradient`."""
        batch = replace(self.replay, columns={**self.replay.columns, **columns})
        if draw:
            batch = replace(batch, rows=draw.rows, sequences=draw.sequences)
        fraction = draw.fraction if draw else self.scored.share.fraction
        with torch.enable_grad():
            terms = self.own_terms(batch, fraction)
            total = torch.stack(list(terms.values())).sum()
        for name, value in terms.items():
            self.term_values[name].append(value.detach())
        own = self.optimizer.differentiate(total) if fraction else self.optimizer.gradient.zero_()
        return self.scored.share.ranks.add_up(own)

    def own_terms(self, batch: Minibatch, fraction: float) -> dict[str, Tensor]:
        """This rank's part of each. With none, the user's loss must not see its blank step."""
        if not fraction:
            return dict.fromkeys(loss.terms_on(batch.config), self.optimizer.weights.new_zeros(()))
        terms = loss.actor_terms(batch)
        return terms if fraction == 1 else {name: x * fraction for name, x in terms.items()}
