"""The one gradient that every update rule needs: of `sum_t C_t * log pi(a_t | o_t)`."""

from collections.abc import Callable

import torch
from torch import Tensor

from dist_pg.policies.agent import Actor
from dist_pg.policies.memory import Sequences

Backward = Callable[[Tensor, float], None]


@torch.no_grad()
def log_prob_and_backward(
    actor: Actor, inputs: Tensor, action: Tensor, sequences: Sequences | None
) -> tuple[Tensor, Backward]:
    """`log pi` of each row, and a function of `(C, bonus)`, which may be called many times.

    It overwrites each parameter's `grad` with that of `sum(C * log pi + bonus * entropy)`.
    """
    distribution, mlp = actor.distribution, actor.mlp
    by_hand = actor.cell is None and actor.encoder is None
    if by_hand:
        activations = mlp.activations(inputs)
        output = actor.masked(activations[-1], inputs)
    else:
        with torch.enable_grad():
            output = actor.output(actor.features(inputs, sequences))

    @torch.no_grad()
    def backward(coefficient: Tensor, bonus: float) -> None:
        if by_hand:
            mlp.backward(activations, distribution.backward(output, action, coefficient, bonus))
        else:
            actor.zero_grad(set_to_none=False)
            gradient = distribution.backward(output, action, coefficient, bonus)
            output.backward(gradient, retain_graph=True)

    return distribution.log_prob(output, action), backward
