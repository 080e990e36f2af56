"""`adam`: one Adam step on the loss over the whole replay (Kingma and Ba, 2015)."""

import torch
from torch import Tensor

from dist_pg.estimators.baselines import optimally_baselined
from dist_pg.learning.update import Update
from dist_pg.policies.memory import Sequences


def step(update: Update) -> Tensor:
    gradient(update)
    update.optimizer.step(update.lr, update.std_lr_factor)
    return update.optimizer.take_mean_norm()


def gradient(update: Update) -> Tensor:
    """It stays in `optimizer.gradient`."""
    if update.replay.config.learner.baseline != "optimal":
        return update.gradient()
    # This baseline differs by parameter, so the estimate takes the place of the surrogate's.
    scored, whole = update.scored, update.scored.whole.batch
    by_episode = map(scored.share.whole_by_segment, _by_episode(update))
    lane = whole.opens_lane.cumsum(0)[whole.last]
    estimate = optimally_baselined(*by_episode, group=lane).sum(0) / whole.steps
    return update.gradient(coefficient=torch.zeros_like(scored.coefficient)).sub_(estimate)


@torch.enable_grad()
def _by_episode(update: Update) -> tuple[Tensor, Tensor]:
    """Each episode's `sum_t C_t grad log pi` and `sum_t w_t grad log pi`."""
    actor, scored, batch = update.replay.networks.actor, update.scored, update.scored.batch
    columns = scored.inputs, batch.action, scored.coefficient, scored.weight
    episodes = zip(*(column.split(batch.lengths.tolist()) for column in columns), strict=True)
    estimates: list[Tensor] = []
    scores: list[Tensor] = []
    for index, (inputs, action, coefficient, weight) in enumerate(episodes):
        alone = Sequences(batch.lengths[index : index + 1], batch.memory[index : index + 1])
        log_prob = actor.distribution.log_prob(actor.output_for(inputs, alone), action)
        for sums, factor in ((estimates, coefficient), (scores, weight)):
            sums.append(update.optimizer.differentiate(factor @ log_prob, again=True).clone())
    return torch.stack(estimates), torch.stack(scores)
