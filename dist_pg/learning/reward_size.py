"""Starting the critic anew when its scale comes from rewards that are long gone.

Its running moments fade slowly, so after one reward of a million it could not tell rewards near 1
apart. Clipping rewards would change the task, and a rare large one may be its whole point.
"""

import torch
from torch import Tensor

from dist_pg.config import Config
from dist_pg.policies.networks import Critic

# An update's rewards count as small if the run's so far were this many times as large.
SHRINKAGE = 50
_UPDATES_PAST_THE_WINDOW = 3


class RewardSize:
    def __init__(self, critic: Critic) -> None:
        self._critic = critic
        self._counts = torch.zeros(3, dtype=torch.float64, device="cpu")

    def state(self) -> dict[str, Tensor]:
        """The live tensor."""
        return {"counts": self._counts}

    def follow(self, fresh_rewards: Tensor, config: Config) -> bool:
        """Call it before the replay is scored. Returns whether the critic has started anew."""
        updates, sum_of_squares, small_in_a_row = self._counts.tolist()
        square = fresh_rewards.double().square().mean().item()
        if square * SHRINKAGE**2 * updates >= sum_of_squares:
            small_in_a_row = 0
        elif square:  # Sparse rewards are none most of the time, which says nothing of their size.
            small_in_a_row += 1
        has_shrunk = small_in_a_row >= config.learner.window + _UPDATES_PAST_THE_WINDOW
        if has_shrunk:
            self._critic.restart()
            updates = sum_of_squares = small_in_a_row = 0
        counts = updates + 1, sum_of_squares + square, small_in_a_row
        self._counts.copy_(self._counts.new_tensor(counts))
        return has_shrunk
