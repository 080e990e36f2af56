"""`clip`: minibatch passes on `w * A * q`, with `q` bounded. On fresh data it is PPO."""

import torch

from dist_pg.learning.gradients import log_prob_and_backward
from dist_pg.learning.rules.update import Update, headroom


def step(update: Update) -> None:
    scored, settings = update.scored, update.config.learner
    room = headroom(scored, clip_range=settings.clip_range, behavior_bound=settings.behavior_bound)
    # One table, so that a minibatch takes one gather for all four.
    table = torch.stack([scored.log_prob, scored.coefficient, scored.advantage.sign(), room], 1)

    samples = settings.passes * update.fresh_steps
    for rows, weight, sequences in update.shuffler.for_actor(scored.steps, samples):
        old_log_prob, coefficient, direction, room = table.index_select(0, rows).unbind(1)
        log_prob, backward = log_prob_and_backward(
            update.actor,
            scored.inputs.index_select(0, rows),
            scored.steps.action.index_select(0, rows),
            sequences,
        )
        log_q = log_prob - old_log_prob
        # The gradient of C * q is C * q * grad log pi inside the bound, and 0 beyond it.
        slope = (coefficient * log_q.exp()).masked_fill_(direction * log_q > room, 0)
        backward(slope * weight, settings.entropy_bonus * weight)
        update.shuffler.team.add_up(update.optimizer.gradient)
        update.optimizer.ascend(update.config.lr * update.schedule)
