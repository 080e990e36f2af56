"""Starting the critic anew when its scale comes from rewards that are long gone.

Its running moments never forget, so after one reward of a million it could not tell rewards near 1
apart. Clipping rewards would change the task, and a rare large one may be its whole point.
"""

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.experience.batch import Batch
from dist_pg.policies.networks import Critic

# An update's rewards count as small if the run's so far were this many times as large.
SHRINKAGE = 50
_UPDATES_PAST_THE_WINDOW = 3
_OFFSET_STDS = 3


class RewardSize:
    def __init__(self, critic: Critic) -> None:
        self._critic = critic
        self._counts = torch.zeros(3, dtype=torch.float64, device="cpu")

    def state(self) -> dict[str, Tensor]:
        """The live tensor."""
        return {"counts": self._counts}

    def follow(self, batch: Batch[Tensor], fresh: int, config: Config) -> bool:
        """Call it before the replay is scored. Returns whether the critic has started anew."""
        reward = batch.reward[-fresh:].double()
        if not self._critic.normalizer.count and _is_mostly_offset(reward, batch):
            self._critic.restart(_mean_value(reward, batch, config.gamma))
        updates, sum_of_squares, small_in_a_row = self._counts.tolist()
        square = reward.square().mean().item()
        if square * SHRINKAGE**2 * updates >= sum_of_squares:
            small_in_a_row = 0
        elif square:  # Sparse rewards are none most of the time, which says nothing of their size.
            small_in_a_row += 1
        has_shrunk = small_in_a_row >= config.learner.window + _UPDATES_PAST_THE_WINDOW
        if has_shrunk:
            self._critic.restart(_mean_value(reward, batch, config.gamma))
            updates = sum_of_squares = small_in_a_row = 0
        counts = updates + 1, sum_of_squares + square, small_in_a_row
        self._counts.copy_(self._counts.new_tensor(counts))
        return has_shrunk


def _is_mostly_offset(reward: Tensor, batch: Batch[Tensor]) -> bool:
    """Values that climbed from 0 to such an offset's worth would take their scale from the climb.

    Where episodes end, an offset is part of the task. Constant rewards explore by starting at 0.
    """
    spread = reward.std(correction=0)
    return bool(0 < _OFFSET_STDS * spread < reward.mean().abs() and not batch.terminated.any())


def _mean_value(reward: Tensor, batch: Batch[Tensor], gamma: float) -> float:
    ending = 1 - gamma * (1 - batch.terminated.double().mean().item())
    return reward.mean().item() / ending if ending else 0.0
