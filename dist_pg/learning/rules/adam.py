"""`adam`: one Adam step along the estimate."""

import torch
from torch import Tensor

from dist_pg.estimators.baselines import optimally_baselined
from dist_pg.learning.gradients import log_prob_and_backward
from dist_pg.learning.rules.update import Update
from dist_pg.policies.memory import Sequences


def step(update: Update) -> None:
    update.optimizer.gradient.copy_(estimate(update))
    update.optimizer.ascend(update.config.lr * update.schedule)


def estimate(update: Update) -> Tensor:
    """The mean over steps of `C_t * grad log pi`, with the entropy bonus, as a flat vector."""
    scored, steps, settings = update.scored, update.scored.steps, update.config.learner
    _, backward = log_prob_and_backward(update.actor, scored.inputs, steps.action, steps.sequences)
    if settings.baseline != "optimal":
        backward(scored.coefficient, settings.entropy_bonus)
        return update.optimizer.gradient / len(steps)

    column = steps.opens_column.cumsum(0)[steps.last_rows]
    total = optimally_baselined(*_by_episode(update), group=column).sum(0)
    backward(torch.zeros_like(scored.weight), settings.entropy_bonus)
    return (total + update.optimizer.gradient) / len(steps)


def _by_episode(update: Update) -> tuple[Tensor, Tensor]:
    """Each episode's `sum_t C_t grad log pi` and `sum_t w_t grad log pi`."""
    scored, steps = update.scored, update.scored.steps
    columns = scored.inputs, steps.action, scored.coefficient, scored.weight
    episodes = zip(*(column.split(steps.lengths.tolist()) for column in columns), strict=True)
    estimates, scores = [], []
    for index, (inputs, action, coefficient, weight) in enumerate(episodes):
        alone = Sequences(steps.lengths[index : index + 1], steps.memory[index : index + 1])
        _, backward = log_prob_and_backward(update.actor, inputs, action, alone)
        backward(coefficient, 0.0)
        estimates.append(update.optimizer.gradient.clone())
        backward(weight, 0.0)
        scores.append(update.optimizer.gradient.clone())
    return torch.stack(estimates), torch.stack(scores)
