"""The part of a value that every state shares: a steady reward, for as long as the horizon lasts.

Over a long horizon it dwarfs the differences between states, which are all that the actor needs. So
it is kept out of the critic's network, as in reward centring (Naik et al., 2024).
"""

import math

import torch
from torch import Tensor, nn

_UNIT_VARIANCE = math.sqrt(12)  # for what is uniform over a range of 1


class ValueLevel(nn.Module):
    """An `age` is the number of steps that an episode has taken."""

    gamma: Tensor
    reward: Tensor  # for each step
    time_limit: Tensor
    ending: Tensor  # how far the time limit is the end: from 0, where it is bootstrapped, to 1

    def __init__(self) -> None:
        super().__init__()
        for name, value in {"gamma": 1, "reward": 0, "time_limit": 1, "ending": 0}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float64))

    def forward(self, age: Tensor) -> Tensor:
        return self.reward * self.steps_ahead(age)

    def steps_ahead(self, age: Tensor) -> Tensor:
        """Each counts as much as its reward would. With no discount there is no level."""
        steps_left = self.time_limit - age
        # At the limit itself, `going_on` takes the ending into account.
        cut_off = (self.ending * (steps_left * self.gamma.log()).exp()).where(steps_left > 0, 0)
        return ((1 - cut_off) / (1 - self.gamma)).where(self.gamma < 1, 0)

    def going_on(self, age: Tensor, truncated: Tensor) -> Tensor:
        """The share of its value that a state of this age keeps, where its episode was cut."""
        return 1 - self.ending * (truncated & (age >= self.time_limit))

    def clock(self, age: Tensor) -> Tensor:
        """What the critic's network sees of the time. While that tells nothing, it would only let
        the network memorize its episodes, so it fades out with `ending`."""
        return ((age / self.time_limit).clamp(max=1) - 0.5) * (_UNIT_VARIANCE * self.ending)
