"""`natural` and `trpo`: the natural gradient, scaled to a KL budget.

The first is Kakade's (2001), and the second adds the line search of Schulman et al. (2015).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dist_pg.learning.rules.update import (
    ALL_ROWS,
    Outcome,
    Update,
    bounded_ratio,
    headroom,
    whole_gradient,
)

BACKTRACKS = 10
BACKTRACK_FACTOR = 0.7


def step(update: Update) -> Outcome:
    gradient = _gradient(update)
    update.optimizer.weights.add_(full_step(update, gradient))
    return _outcome(update, gradient)


def step_with_line_search(update: Update) -> Outcome:
    """Shrink the step until it keeps the KL budget and improves the objective, or take none."""
    scored, distribution = update.scored, update.actor.distribution
    weights, gradient = update.optimizer.weights, _gradient(update)
    start, change = weights.clone(), full_step(update, gradient)
    old = tuple(part.detach().clone() for part in distribution.natural_form(scored.output))
    budget = update.config.learner.kl_budget * update.step_scale

    with torch.no_grad():
        before = _objective(update, scored.output)
        for backtracks in range(BACKTRACKS):
            weights.copy_(start + BACKTRACK_FACTOR**backtracks * change)
            output = _output(update)
            kl = distribution.kl(old, distribution.natural_form(output)).mean()
            if kl <= budget and _objective(update, output) > before:
                break
        else:
            weights.copy_(start)
    return _outcome(update, gradient)


def full_step(update: Update, gradient: Tensor) -> Tensor:
    """`x = F^-1 g`, scaled so that `x F x / 2` is the KL budget; F includes the damping."""
    settings, product = update.config.learner, fisher_product(update)
    direction = conjugate_gradients(product, gradient, settings.cg_iterations)
    curvature = direction @ product(direction)
    scale = (2 * settings.kl_budget * update.step_scale / curvature).sqrt()
    return direction * scale.where(curvature > 0, 0).nan_to_num(posinf=0)


def fisher_product(update: Update) -> Callable[[Tensor], Tensor]:
    """`v -> (F + damping) v`, where F is the Hessian of the mean KL from today's policy."""
    distribution, parameters = update.actor.distribution, update.optimizer.parameters
    with torch.enable_grad():
        new = distribution.natural_form(_output(update))
        kl = distribution.kl(tuple(part.detach() for part in new), new).mean()
        parts = torch.autograd.grad(kl, parameters, create_graph=True, materialize_grads=True)
        slope = torch.cat([part.reshape(-1) for part in parts])

    def product(vector: Tensor) -> Tensor:
        parts = torch.autograd.grad(
            slope, parameters, vector, retain_graph=True, materialize_grads=True
        )
        flat = torch.cat([part.reshape(-1) for part in parts])
        return flat + update.config.learner.cg_damping * vector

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


def _headroom(update: Update) -> Tensor:
    bound = update.config.learner.behavior_bound
    return headroom(update.scored, clip_range=math.inf, behavior_bound=bound)


def _output(update: Update) -> Tensor:
    return update.actor.output_for(update.scored.inputs, update.scored.steps.sequences)


def _gradient(update: Update) -> Tensor:
    """Steps that earlier updates have pushed past the bound give none."""
    return whole_gradient(update, update.scored.coefficient.where(_headroom(update) >= 0, 0))


def _objective(update: Update, output: Tensor) -> Tensor:
    scored, settings, actor = update.scored, update.config.learner, update.actor
    log_q = actor.distribution.log_prob(output, scored.steps.action) - scored.log_prob
    by_step = scored.coefficient * bounded_ratio(log_q, scored.advantage, _headroom(update))
    by_step += update.entropy_bonus * actor.distribution.rewarded_entropy(output)
    by_step -= settings.mean_penalty * output[:, : actor.continuous].square().sum(1)
    if update.extra_loss:
        return by_step.mean() - update.extra_loss.value(scored, ALL_ROWS, scored.steps.sequences)
    return by_step.mean()


def _outcome(update: Update, gradient: Tensor) -> Outcome:
    return Outcome(update.scored.log_prob, _headroom(update), torch.linalg.vector_norm(gradient))
