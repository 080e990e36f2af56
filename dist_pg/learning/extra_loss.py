"""Calling a loss term of the user's own, and refusing one whose parameters would stay untrained."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from dist_pg.errors import InputError, in_user_code
from dist_pg.learning.minibatch import ActionDistribution, Minibatch
from dist_pg.policies.autograd_leaves import leaves_behind

_CHECKS_PER_UPDATE = 2


@dataclass(frozen=True)
class LossBatch:
    """What `learner.extra_loss` is called with: the N steps of one minibatch."""

    observation: Tensor  # [N, features]: what the actor sees, flattened, in the simulator's units
    action: Tensor  # [N, action size]: as sampled, in the units of `policy.mean`
    advantage: Tensor  # [N]: scaled to unit size over the replay
    weight: Tensor  # [N]: the importance weight, scaled to mean 1
    policy: ActionDistribution  # today's, at `observation`
    actor: nn.Module
    env_steps: int
    # The distribution at other observations. With memory, they must stand for the same steps.
    policy_at: Callable[[Tensor], ActionDistribution] = field(repr=False)


class ExtraLoss:
    def __init__(self, function: Callable[[LossBatch], Tensor]) -> None:
        self._function = function
        self._env_steps, self._checks = -1, 0  # of the latest update
        self._strays: set[Tensor] = set()  # the last check's leaves that were not the actor's

    @torch.enable_grad()
    def __call__(self, batch: Minibatch) -> Tensor:
        """It gets copies and a pass of its own, so nothing that it overwrites is used again."""
        actor = batch.networks.actor
        observation = actor.visible(batch["observation"]).clone()
        given = LossBatch(
            observation=observation,
            action=batch["action"].clone(),
            advantage=batch["advantage"].clone(),
            weight=batch["weight"].clone(),
            policy=batch.policy_at(observation),
            actor=actor,
            env_steps=batch.env_steps,
            policy_at=batch.policy_at,
        )
        with in_user_code():
            loss = self._function(given)
        loss = _one_number(loss, like=observation)
        if batch.env_steps != self._env_steps:
            self._env_steps, self._checks = batch.env_steps, 0
        if self._checks < _CHECKS_PER_UPDATE or not loss.requires_grad:
            self._checks += 1
            self._check(loss, actor)
        return loss

    def _check(self, loss: Tensor, actor: nn.Module) -> None:
        leaves, own = leaves_behind(loss), set(actor.parameters())
        if own.isdisjoint(leaves):
            if loss == 0:  # That is how a term is switched off, during a warm-up for instance.
                return
            raise InputError(
                "learner.extra_loss does not depend on the actor's parameters, so it would train "
                "nothing. Compute it from batch.policy or batch.actor, with no detach(), item(), "
                "no_grad() or NumPy on the way."
            )
        # An input that the loss differentiates by is a leaf too, but a new one at each call.
        before, self._strays = self._strays, set(leaves) - own
        if untrained := [x for x in self._strays if isinstance(x, nn.Parameter) or x in before]:
            raise InputError(
                f"learner.extra_loss uses {len(untrained)} parameters that are not the actor's, so "
                "they would be neither trained nor saved. Put them into policy.network, or if they "
                "are meant to stay as they are, say so with requires_grad_(False)."
            )


def _one_number(loss: object, like: Tensor) -> Tensor:
    if isinstance(loss, int | float):
        return like.new_tensor(loss)
    if isinstance(loss, Tensor) and loss.numel() == 1:
        return loss.reshape(()).to(like)
    found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
    raise InputError(
        f"learner.extra_loss should return one number, such as a mean, not {found[:80]}. "
        "Do not call backward()."
    )
