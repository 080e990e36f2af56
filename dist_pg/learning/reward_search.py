"""Widening the noise while the rewards show nothing but what actions cost.

With a sparse reward and a cost for effort, the gradient says "do nothing" until the reward has been
found once. A std that followed it would shrink until the reward could no longer be found.
"""

import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.policies.distributions import log_stds_in
from dist_pg.policies.networks import Actor

LOG_STD_GROWTH = 0.03  # in each update, up to a std of 1
UPDATES_TO_END = 20  # A task that has taught something this often in a row needs no search.
_UNEXPLAINED_SHARE = 0.01


class RewardSearch:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._log_stds = [each for each in log_stds_in(actor) if each.requires_grad]
        self.informative_updates = torch.zeros((), dtype=torch.int64, device="cpu")

    def wider_log_stds(self, batch: Batch[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each log std with the value that it is to have after this update; or none."""
        if not self._log_stds or self.informative_updates >= UPDATES_TO_END:
            return []
        if not self._shows_only_costs(batch):
            self.informative_updates += 1
            return []
        self.informative_updates.zero_()
        return [
            (each, (each + LOG_STD_GROWTH).clamp(max=0).maximum(each)) for each in self._log_stds
        ]

    def _shows_only_costs(self, batch: Batch[Tensor]) -> bool:
        """No episode has ended of itself, and the reward is linear in the squared actions."""
        action = batch.action[:, : self._actor.continuous].clamp(*self._actor.action_limits)
        if batch.terminated.any() or batch.steps < 4 * action.shape[1]:
            return False
        effort, reward = action.square().double(), batch.reward.double()
        effort, reward = effort - effort.mean(0), reward - reward.mean()
        costs = torch.linalg.pinv(effort.T @ effort) @ (effort.T @ reward)
        unexplained = (reward - effort @ costs).square().sum()
        return bool(unexplained <= _UNEXPLAINED_SHARE * reward.square().sum())
