"""Actions whose outcome comes later, such as the last of an agent that is paid after it left."""

from typing import NamedTuple

import numpy as np

from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.sampling.recording import Recording


class _Held(NamedTuple):
    action: np.ndarray
    log_prob: float
    memory_after: np.ndarray


class HeldActions:
    def __init__(self) -> None:
        self._by_lane: dict[int, _Held] = {}

    @property
    def lanes(self) -> list[int]:
        return list(self._by_lane)

    def follow(
        self,
        is_held: np.ndarray,
        policy: NumpyPolicy,
        output: np.ndarray,
        action: np.ndarray,
        memory_before: np.ndarray,
        memory: np.ndarray,
        recording: Recording,
    ) -> None:
        """Changes `action` and `memory`, as if each held action were taken when it counts."""
        held = np.flatnonzero(is_held).tolist()
        for lane in self._by_lane.keys() - held:
            action[lane], log_prob, memory[lane] = self._by_lane.pop(lane)
            recording.add_held(lane, log_prob)
        if new := [lane for lane in held if lane not in self._by_lane]:
            log_probs = policy.log_prob(output[new], action[new]).tolist()
            self._by_lane.update(
                zip(new, map(_Held, action[new], log_probs, memory[new]), strict=True)
            )
        memory[held] = memory_before[held]
