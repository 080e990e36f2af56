"""A NaN or an infinity from the environment spoils its episode. Only frequent ones end the run."""

from collections import deque

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.errors import TrainingError
from dist_pg.spaces.rows import Rows

# They are frequent once this many have come closer together, on average, than both of these.
_FAULTS, _EPISODES_APART, _STEPS_APART = 8, 5, 2000
_LONGEST_SPOILED_STEPS = 10_000  # of one episode, in a simulator that cannot be made to reset


class Spoilage:
    def __init__(self, rows: Rows, worker: int) -> None:
        self._rows, self._worker = rows, worker
        self._spoiled_since: dict[int, int] = {}  # by lane, until its episode ends
        self._bad_starts: set[int] = set()  # Their first observation has not been acted on yet.
        self._clock = self._steps = self._episodes = 0
        self._faults: deque[tuple[int, int]] = deque(maxlen=_FAULTS)  # steps and episodes before
        self.count = 0
        self.latest = ""

    def follow(self, kept: int, first_observations: np.ndarray) -> None:
        """The lanes from `kept` on are new."""
        self._spoiled_since = {at: since for at, since in self._spoiled_since.items() if at < kept}
        self._bad_starts = {lane for lane in self._bad_starts if lane < kept}
        self._bad_starts |= {kept + row for row in self._cleaned(first_observations)}

    def screen(self, step: Step) -> tuple[Step, list[int]]:
        """The step as if spoiled episodes were not there, and the lanes that it has spoiled."""
        self._clock += 1
        self._steps += len(step.reward)
        self._episodes += len(step.final_observations)
        faults = self._faults_in(step)
        if not (faults or self._spoiled_since):
            return step, []
        new = [lane for lane in faults if lane not in self._spoiled_since]
        for lane in new:
            self._note(lane, faults[lane])
        spoiled = np.isin(np.arange(len(step.reward)), list(self._spoiled_since))
        for lane in step.final_observations:
            self._spoiled_since.pop(lane, None)
        if self._clock - min(self._spoiled_since.values(), default=np.inf) > _LONGEST_SPOILED_STEPS:
            raise TrainingError(f"{self.latest} That episode does not end; give it a time limit.")
        finals = step.final_observations
        screened = Step(
            observation=step.observation,
            reward=np.where(spoiled, 0, step.reward),
            terminated=step.terminated & ~spoiled,
            truncated=step.truncated & ~spoiled,
            final_observations={at: final for at, final in finals.items() if not spoiled[at]},
            counted=~spoiled if step.counted is None else step.counted & ~spoiled,
        )
        return screened, new

    def is_spoiled(self, lane: int) -> bool:
        return lane in self._spoiled_since

    def _faults_in(self, step: Step) -> dict[int, str]:
        """What is not finite, by lane. Such observations are cleaned for the policy's sake."""

        def has_acted(lane: int) -> bool:
            return step.counted is None or bool(step.counted[lane])

        faults = {lane: "observation" for lane in self._bad_starts if has_acted(lane)}
        self._bad_starts = set()
        for lane in self._cleaned(step.observation):
            if has_acted(lane) and lane not in step.final_observations:
                faults[lane] = "observation"
            else:
                self._bad_starts.add(lane)
        for lane, final in step.final_observations.items():
            if not np.isfinite(self._rows.reals(final)).all():
                faults[lane] = "final observation"
        if not (is_finite := np.isfinite(step.reward)).all():
            faults |= dict.fromkeys(np.flatnonzero(~is_finite).tolist(), "reward")
        return faults

    def _cleaned(self, observations: np.ndarray) -> list[int]:
        """Zero the rows that are not finite, and say which they were."""
        reals = self._rows.reals(observations)
        if (is_finite := np.isfinite(reals)).all():
            return []
        rows = np.flatnonzero(~is_finite.all(1))
        reals[rows] = 0
        return rows.tolist()

    def _note(self, lane: int, field: str) -> None:
        self._spoiled_since[lane], self.count = self._clock, self.count + 1
        self.latest = (
            f"Worker {self._worker}, step {self._clock}: the environment's {field} is not finite."
        )
        self._faults.append((self._steps, self._episodes))
        steps, episodes = np.subtract(self._faults[-1], self._faults[0]) / _FAULTS
        if len(self._faults) == _FAULTS and steps < _STEPS_APART and episodes < _EPISODES_APART:
            raise TrainingError(f"{self.latest} It happens too often to leave those episodes out.")
