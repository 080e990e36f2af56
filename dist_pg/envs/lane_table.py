"""One policy's lanes among many agents: which are free, and what a step has done to each."""

import heapq

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.spaces.rows import Rows


class LaneTable:
    def __init__(self, rows: Rows) -> None:
        self.rows, self.observation, self.is_held = rows, rows.zeros(0), np.zeros(0, bool)
        self._free: list[int] = []
        self._rewards: dict[int, float] = {}  # of the actions that this step completes
        self._endings: dict[int, tuple[tuple[bool, bool], np.ndarray]] = {}

    def add(self, count: int) -> None:
        self._free += range(len(self.observation), len(self.observation) + count)
        self.observation = np.concatenate([self.observation, self.rows.zeros(count)])
        self.is_held = np.concatenate([self.is_held, np.zeros(count, bool)])

    def take(self) -> int:
        if not self._free:
            self.add(len(self.observation) // 4 + 1)
        return heapq.heappop(self._free)

    def release(self, lane: int) -> None:
        heapq.heappush(self._free, lane)

    def complete(self, lane: int, reward: float) -> None:
        """The lane's action has had its whole outcome."""
        self._rewards[lane], self.is_held[lane] = reward, False

    def end(self, lane: int, ending: tuple[bool, bool], final_observation: np.ndarray) -> None:
        self._endings[lane] = ending, final_observation
        self.release(lane)

    def take_step(self) -> Step:
        count, lanes = len(self.observation), list(self._rewards)
        reward, finals = np.zeros(count), {}
        terminated, truncated, counted = np.zeros((3, count), bool)
        counted[lanes], reward[lanes] = True, list(self._rewards.values())
        for lane, (ending, final) in self._endings.items():
            finals[lane] = final
            terminated[lane], truncated[lane] = ending
        self._rewards, self._endings = {}, {}
        observation, held = self.observation.copy(), self.is_held.copy()
        return Step(observation, reward, terminated, truncated, finals, counted, held)
