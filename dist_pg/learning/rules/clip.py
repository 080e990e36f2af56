"""`clip`: minibatch passes on `w * A * q`, with `q` bounded. On fresh data it is PPO."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dist_pg.learning import minibatches
from dist_pg.learning.gradients import log_prob_and_backward
from dist_pg.learning.rules.update import Update, headroom
from dist_pg.policies.memory import Sequences


def step(update: Update) -> None:
    scored, settings = update.scored, update.config.learner
    room = headroom(scored, clip_range=settings.clip_range, behavior_bound=settings.behavior_bound)
    # One table, so that a minibatch takes one gather for all four.
    table = torch.stack([scored.log_prob, scored.coefficient, scored.advantage.sign(), room], 1)

    for rows, sequences in _minibatches(update):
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
        backward(slope / len(rows), settings.entropy_bonus / len(rows))
        update.optimizer.ascend(update.config.lr * update.schedule)


def _minibatches(update: Update) -> Iterator[tuple[Tensor, Sequences | None]]:
    steps, settings, generator = update.scored.steps, update.config.learner, update.generator
    samples, size = settings.passes * update.fresh_steps, settings.minibatch
    if update.actor.memory_width:
        return minibatches.of_segments(
            steps.sequences, samples=samples, size=size, generator=generator
        )
    device = steps.reward.device
    rows = minibatches.of_rows(
        len(steps), samples=samples, size=size, generator=generator, device=device
    )
    return ((each, None) for each in rows)
