"""A NaN or an infinity from the environment spoils its episode. Only frequent ones end the run."""

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.errors import TrainingError
from dist_pg.spaces.rows import Rows

# They are frequent once they come closer together, on average, than both of these,
_EPISODES_APART, _STEPS_APART = 5, 2000
# and this many more have come than that allows. A burst may strike every lane at once.
_LEAST_EXCESS, _EXCESS_PER_LANE = 8, 4
_LONGEST_BURST_EPISODES = 1000  # of one lane, with no good step between them
_LONGEST_SPOILED_STEPS = 10_000  # of one episode, in a simulator that cannot be made to reset
_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Spoilage:
    def __init__(self, rows: Rows, worker: int) -> None:
        self._rows, self._worker = rows, worker
        self._spoiled_since: dict[int, int] = {}  # by lane, until its episode ends
        self._bad_starts: set[int] = set()  # Their first observation has not been acted on yet.
        self._bursts: dict[int, int] = {}  # by lane: its spoiled episodes since its last good step
        self._clock, self._excess = 0, 0.0
        self.count = 0
        self.latest = ""

    def follow(self, kept: int, first_observations: np.ndarray) -> None:
        """The lanes from `kept` on are new."""
        self._spoiled_since = {at: since for at, since in self._spoiled_since.items() if at < kept}
        self._bursts = {at: count for at, count in self._bursts.items() if at < kept}
        self._bad_starts = {lane for lane in self._bad_starts if lane < kept}
        self._bad_starts |= {kept + row for row in self._cleaned(first_observations)}

    def screen(self, step: Step) -> tuple[Step, list[int]]:
        """The step as if spoiled episodes were not there, and the lanes that it has spoiled."""
        self._clock += 1
        if self._excess:
            good_ends = len(step.final_observations.keys() - self._spoiled_since.keys())
            allowed = len(step.reward) / _STEPS_APART + good_ends / _EPISODES_APART
            self._excess = max(self._excess - allowed, 0)
        faults = self._faults_in(step)
        if not (faults or self._spoiled_since or self._bursts):
            return step, []
        new = [lane for lane in faults if lane not in self._spoiled_since]
        for lane in new:
            self._note(lane, faults[lane], lanes=len(step.reward))
        spoiled = np.isin(np.arange(len(step.reward)), list(self._spoiled_since))
        for lane in step.final_observations:
            self._spoiled_since.pop(lane, None)
        if self._clock - min(self._spoiled_since.values(), default=np.inf) > _LONGEST_SPOILED_STEPS:
            raise TrainingError(f"{self.latest} That episode does not end; give it a time limit.")
        finals = step.final_observations
        counted = ~spoiled if step.counted is None else step.counted & ~spoiled
        self._bursts = {at: count for at, count in self._bursts.items() if not counted[at]}
        screened = step._replace(
            reward=np.where(spoiled, 0, step.reward),
            terminated=step.terminated & ~spoiled,
            truncated=step.truncated & ~spoiled,
            final_observations={at: final for at, final in finals.items() if not spoiled[at]},
            counted=counted,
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
        if not (is_finite := np.abs(step.reward) <= _LARGEST_REWARD).all():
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

    def _note(self, lane: int, field: str, lanes: int) -> None:
        self._spoiled_since[lane], self.count = self._clock, self.count + 1
        self.latest = (
            f"Worker {self._worker}, step {self._clock}: the environment's {field} is not finite."
        )
        self._excess += lane not in self._bursts
        self._bursts[lane] = self._bursts.get(lane, 0) + 1
        is_frequent = self._excess > max(_LEAST_EXCESS, _EXCESS_PER_LANE * lanes)
        if is_frequent or self._bursts[lane] > _LONGEST_BURST_EPISODES:
            raise TrainingError(f"{self.latest} It happens too often to leave those episodes out.")
