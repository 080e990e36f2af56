"""What a term of the loss is given: some steps of the replay, and today's policy at them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.learning.mirroring import MirrorMaps
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor, ActorCritic, Encoded


class ActionDistribution:
    """The actor's distribution at N observations. Everything in it can be differentiated."""

    def __init__(self, actor: Actor, output: Tensor) -> None:
        self._distribution, self._output = actor.distribution, output
        self.has_box, self.has_choices = bool(actor.continuous), actor.has_choices

    @property
    def natural_form(self) -> tuple[Tensor, ...]:
        return self._distribution.natural_form(self._output)

    @property
    def mean(self) -> Tensor:
        """`[N, Box entries]`. A bounded action's range lies over [-1, 1]."""
        return self._gaussian()[0]

    @property
    def log_std(self) -> Tensor:
        """`[N, Box entries]`, in the same units."""
        mean, log_std = self._gaussian()
        return log_std.expand_as(mean)

    @property
    def std(self) -> Tensor:
        return self.log_std.exp()

    @property
    def logits(self) -> Tensor:
        """`[N, choices, values]`: the log-probability of each value of each discrete choice."""
        if not self.has_choices:
            raise InputError("This action space has no discrete choices, so there are no logits.")
        return self.natural_form[-1]

    def log_prob(self, action: Tensor) -> Tensor:
        return self._distribution.log_prob(self._output, action)

    def entropy(self) -> Tensor:
        return self._distribution.entropy(self._output)

    def _gaussian(self) -> tuple[Tensor, ...]:
        if not self.has_box:
            raise InputError("This action space has no Box, so there is no mean and no std.")
        return self.natural_form[:2]


@dataclass(frozen=True)
class Minibatch:
    """`batch["reward"]` gives its N rows of a column: any that has a row for each step in `Batch`
    (experience/batch.py), in `Scored` (scoring.py) or from `ratio_limits` (loss.py); and where
    their terms are on, `mirrored_inputs` and `slow_policy`."""

    networks: ActorCritic
    config: Config
    env_steps: int
    schedule: float  # the share of their set values that the learning rates have now
    exploration_price: float | Tensor  # a tensor in a CUDA graph
    noise_charge: float | Tensor  # likewise
    extra_loss: "Callable[[Minibatch], Tensor] | None"
    columns: Mapping[str, Tensor]  # of the whole replay
    start_policy: tuple[Tensor, ...]  # likewise, as in `Scored`
    sequences: Sequences | None  # how the N rows divide into segments, for a policy with memory
    rows: Tensor | slice
    mirror: MirrorMaps | None = None
    given_output: Tensor | None = None  # the actor's, where the caller has computed it already

    def __getitem__(self, name: str) -> Tensor:
        return self._rows_of(self.columns[name])

    def kl_from_start(self, *, holding_std: bool = False) -> Tensor:
        """`[N]`: the exact KL from the policy at the start of the update to today's; or to what
        today's would be if a std that is the same in all states had not moved."""
        start, now = tuple(map(self._rows_of, self.start_policy)), self.policy.natural_form
        if holding_std:
            now = tuple(was if it.ndim == 1 else it for was, it in zip(start, now, strict=True))
        return self.networks.actor.distribution.kl(start, now)

    @cached_property
    def policy(self) -> ActionDistribution:
        actor, output = self.networks.actor, self.given_output
        if output is None:
            output = actor.head(self.encoded)
        return ActionDistribution(actor, output)

    def policy_at(self, observation: Tensor) -> ActionDistribution:
        """At other observations, in the simulator's units. With memory, of the same N steps."""
        actor = self.networks.actor
        inputs = actor.normalize(observation)
        if actor.memory_width and not actor.needs_segments:  # Each row has its history beside it.
            inputs = torch.cat([inputs, self["inputs"][:, actor.visible_features :]], 1)
        return self.policy_for(inputs)

    def policy_for(self, inputs: Tensor) -> ActionDistribution:
        """For what `Actor.prepare` has given, in place of the column `inputs`."""
        actor = self.networks.actor
        return ActionDistribution(actor, actor.output_for(inputs, self.sequences))

    def kl_from(self, column: str) -> Tensor:
        """`[N]`: the exact KL from the distribution in a column like `teacher` to today's."""
        own = self.policy.natural_form
        shapes = [part.shape[1:] or part.shape for part in own]  # A std may have no rows.
        parts = self[column].split([shape.numel() for shape in shapes], 1)
        theirs = tuple(x.unflatten(1, shape) for x, shape in zip(parts, shapes, strict=True))
        return self.networks.actor.distribution.kl(theirs, own)

    @cached_property
    def encoded(self) -> Encoded:
        return self.networks.actor.encode_rows(self["inputs"], self.sequences)

    def _rows_of(self, column: Tensor) -> Tensor:
        rows = self.rows
        return column[rows] if isinstance(rows, slice) else column.index_select(0, rows)
