"""A teacher that watches a worker's lanes. It runs here because it may have a memory of its own."""

import numpy as np

from dist_pg.policies.player import Player
from dist_pg.sampling.recording import padded
from dist_pg.spaces import Spaces


class Teacher:
    def __init__(self, player: Player, spaces: Spaces) -> None:
        self._player, self._rows = player.for_spaces(spaces, "the teacher"), spaces.rows
        self._memory = np.zeros((0, self._player.policy.memory_width), np.float32)

    def advice(
        self, observation: np.ndarray, is_starting: np.ndarray, is_held: np.ndarray | None
    ) -> np.ndarray:
        """Its distribution for each lane. A held lane will show the same observation again."""
        lanes, policy = len(observation), self._player.policy
        before = padded(self._memory[:lanes], lanes) * ~is_starting[:lanes, None]
        seen = self._rows.features(observation)[:, self._player.columns]
        output, after = policy.output(seen, before)
        self._memory = after if is_held is None else np.where(is_held[:lanes, None], before, after)
        return policy.parameters(output)
