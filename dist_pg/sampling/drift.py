"""Noise that lasts for many steps, and so gets where the policy's own noise would cancel out.

It is added to a Box action after the policy has drawn it, like a wind in the simulator, and never
depends on what was drawn. So the recorded log-probabilities and their ratios stay exact.
"""

import numpy as np

# How long it lasts. Nothing says which time scale a task has, so each episode draws its own.
SHORTEST_STEPS, LONGEST_STEPS = 4, 64


class Drift:
    """An Ornstein-Uhlenbeck process for each lane and entry."""

    def __init__(self, entries: int, generator: np.random.Generator) -> None:
        self._generator, self.std = generator, np.zeros(entries, np.float32)
        self._noise, self._memory = np.zeros((0, entries)), np.zeros((0, 1))

    def step(self, is_starting: np.ndarray) -> np.ndarray:
        """`[lanes, entries]`. `is_starting` marks the lanes whose episodes begin."""
        shape = lanes, _ = len(is_starting), len(self.std)
        if not self.std.any():
            return np.zeros(shape, np.float32)
        if len(self._noise) != lanes:
            self._noise, self._memory = np.zeros(shape), np.zeros((lanes, 1))
            is_starting = np.ones(lanes, bool)
        kept = self._memory * ~is_starting[:, None]
        self._noise = kept * self._noise + np.sqrt(1 - kept**2) * self._generator.normal(size=shape)
        if count := is_starting.sum():
            steps = SHORTEST_STEPS * (LONGEST_STEPS / SHORTEST_STEPS) ** self._generator.random(
                count
            )
            self._memory[is_starting, 0] = np.exp(-1 / steps)
        return (self._noise * self.std).astype(np.float32)
