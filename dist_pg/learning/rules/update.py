"""What an update rule is given and gives back, and what the rules share."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.learning.extra_loss import ExtraLoss
from dist_pg.learning.gradients import log_prob_and_backward
from dist_pg.learning.minibatches import Minibatch, Shuffler
from dist_pg.learning.optimizer import Optimizer
from dist_pg.learning.scoring import Scored
from dist_pg.policies.networks import Actor, Critic

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Update:
    actor: Actor
    optimizer: Optimizer
    scored: Scored
    config: Config
    fresh_steps: int
    step_scale: float  # multiplies `lr` and `learner.kl_budget`
    shuffler: Shuffler
    extra_loss: ExtraLoss | None = None
    schedule: float = 1.0  # the schedule's part of `step_scale`
    sharing_critic: Critic | None = None  # one that reads the actor's encoder

    @property
    def entropy_bonus(self) -> float:
        settings = self.config.learner
        return settings.entropy_bonus + self.schedule * settings.early_entropy_bonus

    @cached_property
    def minibatches(self) -> list[Minibatch]:
        """For a rule that makes passes. They are drawn when first asked for."""
        samples = self.config.learner.passes * self.fresh_steps
        return list(self.shuffler.for_actor(self.scored.steps, samples))


class Outcome(NamedTuple):
    """The rule has raised the mean of `C * q`, where `log q = log pi - reference`."""

    reference: Tensor
    room: Tensor  # how far `log q` could move in the advantage's direction and still count
    gradient_norm: Tensor


def whole_gradient(update: Update, coefficient: Tensor) -> Tensor:
    """The replay's mean of `coefficient * grad log pi` and of the other terms, as a flat vector."""
    scored, steps, settings = update.scored, update.scored.steps, update.config.learner
    extra = update.extra_loss and update.extra_loss.gradient(scored, ALL_ROWS, steps.sequences)
    _, backward = log_prob_and_backward(update.actor, scored.inputs, steps.action, steps.sequences)
    backward(coefficient, update.entropy_bonus or None, settings.mean_penalty)
    gradient = update.optimizer.gradient / len(steps)
    return gradient if extra is None else gradient - extra


def bounded_ratio(log_q: Tensor, advantage: Tensor, room: Tensor) -> Tensor:
    """`q`, held at the end of its room."""
    direction = advantage.sign()
    return (direction * (direction * log_q).minimum(room)).exp()


def headroom(scored: Scored, *, clip_range: float, behavior_bound: float) -> Tensor:
    """How far each `log q = log pi_new - log pi` may move in its advantage's direction.

    Upward, `q <= min(1 + eps, c / rho)`; downward, `q >= max(1 - eps, 1 / (c * rho))`.
    `eps` bounds this update and `c` all the updates that reuse the step. The result is
    negative where earlier updates have already gone past `c`.
    """
    moved = scored.log_ratio.where(scored.advantage > 0, -scored.log_ratio)
    return (math.log(behavior_bound) - moved).minimum(clip_room(scored, clip_range))


def clip_room(scored: Scored, clip_range: float) -> Tensor:
    """The same for `1 - eps <= q <= 1 + eps` alone."""
    fall = -math.log1p(-clip_range) if clip_range < 1 else math.inf
    room = torch.full_like(scored.advantage, fall)
    return room.masked_fill_(scored.advantage > 0, math.log1p(clip_range))
