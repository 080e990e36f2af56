"""From the steps of many lanes to a batch, without the steps that do not count."""

from typing import NamedTuple

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.experience.batch import Batch, from_lanes
from dist_pg.policies.numpy_policy import NumpyPolicy


class First(NamedTuple):
    """Where each lane's episode stands before the first step."""

    memory: np.ndarray
    age: np.ndarray
    is_shortened: np.ndarray
    revision: np.ndarray  # of the environments, as it began


class Recording:
    def __init__(self, first: First) -> None:
        self._first = First(*(part.copy() for part in first))
        self._everywhere = np.ones(len(first.age), bool)
        self._acted: list[tuple[np.ndarray, ...]] = []
        self._steps: list[Step] = []
        self._log_probs: dict[tuple[int, int], float] = {}  # of held actions, by time and lane
        self.steps = 0  # that count

    def add(self, acted: tuple[np.ndarray, ...], step: Step) -> None:
        """`acted` is the observation, the output, the action, the drift and the teacher's word."""
        self._acted.append(acted)
        self._steps.append(step)
        self.steps += len(step.reward) if step.counted is None else int(step.counted.sum())

    def add_held(self, lane: int, log_prob: float) -> None:
        """The lane's action in the step to be added was drawn earlier, maybe by another policy."""
        self._log_probs[len(self._steps), lane] = log_prob

    def widen(self, lanes: int) -> None:
        """The new lanes have taken no step so far."""
        self._first = First(*(padded(part, lanes) for part in self._first))
        self._acted = [tuple(padded(part, lanes) for part in acted) for acted in self._acted]
        self._steps = [
            step._replace(
                reward=padded(step.reward, lanes),
                terminated=padded(step.terminated, lanes),
                truncated=padded(step.truncated, lanes),
                counted=padded(self._counted(step), lanes),
            )
            for step in self._steps
        ]

    def drop_episode(self, lane: int) -> None:
        """Take back the steps of the lane's unfinished episode."""
        for time in reversed(range(len(self._steps))):
            if lane in (step := self._steps[time]).final_observations:
                return
            counted = self._counted(step).copy()
            self.steps -= int(counted[lane])
            counted[lane] = False
            self._steps[time] = step._replace(counted=counted)
        for part in self._first:  # The lane now opens with a new episode.
            part[lane] = 0

    def finish(
        self,
        name: str,
        version: int,
        policy: NumpyPolicy,
        latest: np.ndarray,
        time_limit: int | None,
    ) -> tuple[Batch[np.ndarray], First]:
        """The batch, and where those lanes stood that have steps in it.

        `latest` has each lane's observation after the last step.
        """
        steps, first = self._steps, self._first
        observation, output, action, drift, teacher = map(np.stack, zip(*self._acted, strict=True))
        counted = np.stack([self._counted(step) for step in steps])
        kept, last_time = counted.any(0), len(steps) - 1 - counted[::-1].argmax(0)
        unfinished = {
            lane: latest[lane]
            for lane in np.flatnonzero(kept).tolist()
            if lane not in steps[last_time[lane]].final_observations
        }
        log_prob = policy.log_prob(output, action)
        for place, earlier in self._log_probs.items():
            log_prob[place] = earlier
        finals: list[list[np.ndarray]] = [[] for _ in first.age]
        for by_lane in (*(step.final_observations for step in steps), unfinished):
            for lane, final in by_lane.items():
                finals[lane].append(final)
        batch = from_lanes(
            version=version,
            observation=observation,
            action=action,
            drift=drift,
            teacher=teacher,
            log_prob=log_prob,
            reward=np.stack([step.reward for step in steps], dtype=np.float32),
            terminated=np.stack([step.terminated for step in steps]),
            truncated=np.stack([step.truncated for step in steps]),
            final_observation=np.stack([final for lane in finals for final in lane]),
            counted=counted,
            first_memory=first.memory,
            first_age=first.age,
            time_limit=time_limit,
            policy=name,
        )
        return batch, First(*(part[kept] for part in first))

    def _counted(self, step: Step) -> np.ndarray:
        return self._everywhere if step.counted is None else step.counted


def padded(rows: np.ndarray, count: int) -> np.ndarray:
    """With rows of zeros, up to `count`."""
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])
