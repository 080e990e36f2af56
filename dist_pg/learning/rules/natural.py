"""`natural` and `trpo`: the natural gradient, scaled to a KL budget.

The first is Kakade's (2001), and the second adds the line search of Schulman et al. (2015).
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from dist_pg.learning.update import Update

BACKTRACKS = 10
BACKTRACK_FACTOR = 0.7


def step(update: Update) -> Tensor:
    gradient = update.gradient()
    update.optimizer.weights.add_(full_step(update, gradient))
    return torch.linalg.vector_norm(gradient)


@torch.no_grad()
def step_with_line_search(update: Update) -> Tensor:
    """Shrink the step until it keeps the KL budget and lowers the loss, or take none."""
    weights, gradient = update.optimizer.weights, update.gradient()
    start, change = weights.clone(), full_step(update, gradient)
    budget = update.replay.config.learner.kl_budget * update.lr_scale

    before = _loss(update, update.scored.output)
    for backtracks in range(BACKTRACKS):
        weights.copy_(start + BACKTRACK_FACTOR**backtracks * change)
        output = _output(update)
        kl = replace(update.replay, given_output=output).kl_from_start().mean()
        kl = update.scored.share.mean(kl)
        if kl <= budget and _loss(update, output) < before:
            break
    else:
        weights.copy_(start)
    return torch.linalg.vector_norm(gradient)


def full_step(update: Update, gradient: Tensor) -> Tensor:
    """`x = -F^-1 g`, scaled so that `x F x / 2` is the KL budget; F includes the damping."""
    settings, product = update.replay.config.learner, fisher_product(update)
    direction = conjugate_gradients(product, gradient.neg(), settings.cg_iterations)
    curvature = direction @ product(direction)
    scale = (2 * settings.kl_budget * update.lr_scale / curvature).sqrt()
    return direction * scale.where(curvature > 0, 0).nan_to_num(posinf=0)


def fisher_product(update: Update) -> Callable[[Tensor], Tensor]:
    """`v -> (F + damping) v`, where F is the Hessian of the mean KL from today's policy."""
    distribution, parameters = (
        update.replay.networks.actor.distribution,
        update.optimizer.parameters,
    )
    with torch.enable_grad():
        new = distribution.natural_form(_output(update))
        kl = distribution.kl(tuple(part.detach() for part in new), new).mean()
        parts = torch.autograd.grad(kl, parameters, create_graph=True, materialize_grads=True)
        slope = torch.cat([part.reshape(-1) for part in parts])

    def product(vector: Tensor) -> Tensor:
        parts = torch.autograd.grad(
            slope, parameters, vector, retain_graph=True, materialize_grads=True
        )
        flat = update.scored.share.mean(torch.cat([part.reshape(-1) for part in parts]))
        return flat + update.replay.config.learner.cg_damping * vector

    return product


def conjugate_gradients(product: Callable[[Tensor], Tensor], goal: Tensor, steps: int) -> Tensor:
    """Solve `product(x) = goal` for a symmetric, positive definite product."""
    solution, residual, direction = torch.zeros_like(goal), goal, goal
    error = residual @ residual
    solved = error * torch.finfo(goal.dtype).eps ** 2
    for _ in range(steps):
        image = product(direction)
        curvature = direction @ image
        # Masks in place of a break, which would make a GPU wait for the host.
        going = (error > solved) & (curvature > 0)
        stride = (error / curvature).where(going, 0)
        solution, residual = solution + stride * direction, residual - stride * image
        error, previous = residual @ residual, error
        direction = residual + (error / previous).where(going, 0) * direction
    return solution


def _output(update: Update) -> Tensor:
    return update.replay.networks.actor.output_for(update.scored.inputs, update.replay.sequences)


def _loss(update: Update, output: Tensor) -> Tensor:
    share = update.scored.share
    terms = update.own_terms(replace(update.replay, given_output=output), share.fraction)
    update.optimizer.reclaim_parameters()
    return share.ranks.add_up(torch.stack(list(terms.values())).sum())
