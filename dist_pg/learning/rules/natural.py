"""`natural` and `trpo`: the natural gradient, scaled to a KL budget."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dist_pg.learning.gradients import log_prob_and_backward
from dist_pg.learning.rules.update import Update, headroom

BACKTRACKS = 10
BACKTRACK_FACTOR = 0.7


def step(update: Update) -> None:
    update.optimizer.weights.add_(full_step(update))


def step_with_line_search(update: Update) -> None:
    """Shrink the step until it keeps the KL budget and improves the objective, or take none."""
    scored, distribution = update.scored, update.actor.distribution
    weights, settings = update.optimizer.weights, update.config.learner
    start, change = weights.clone(), full_step(update)
    old = tuple(part.detach().clone() for part in distribution.natural_form(scored.output))
    direction, room = scored.advantage.sign(), _headroom(update)

    def objective(output: Tensor) -> Tensor:
        log_q = distribution.log_prob(output, scored.steps.action) - scored.log_prob
        bounded_q = (direction * (direction * log_q).minimum(room)).exp()
        bonus = settings.entropy_bonus * distribution.entropy(output)
        return (scored.coefficient * bounded_q + bonus).mean()

    with torch.no_grad():
        before = objective(scored.output)
        for backtracks in range(BACKTRACKS):
            weights.copy_(start + BACKTRACK_FACTOR**backtracks * change)
            output = _output(update)
            kl = distribution.kl(old, distribution.natural_form(output)).mean()
            if kl <= settings.kl_budget * update.schedule and objective(output) > before:
                return
    weights.copy_(start)


def full_step(update: Update) -> Tensor:
    """`x = F^-1 g`, scaled so that `x F x / 2` is the KL budget; F includes the damping."""
    scored, steps, settings = update.scored, update.scored.steps, update.config.learner
    _, backward = log_prob_and_backward(update.actor, scored.inputs, steps.action, steps.sequences)
    backward(scored.coefficient * (_headroom(update) >= 0), settings.entropy_bonus)
    gradient = update.optimizer.gradient / len(steps)
    product = fisher_product(update)
    direction = conjugate_gradients(product, gradient, settings.cg_iterations)
    curvature = direction @ product(direction)
    scale = (2 * settings.kl_budget * update.schedule / curvature).sqrt()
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
    scored, actor = update.scored, update.actor
    return actor.output(actor.features(scored.inputs, scored.steps.sequences))
