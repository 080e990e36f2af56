"""From the steps of many lanes to a batch, without the steps that do not count."""

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.experience.batch import Batch, from_lanes
from dist_pg.policies.numpy_policy import NumpyPolicy


class Recording:
    def __init__(self, memory: np.ndarray, age: np.ndarray, is_shortened: np.ndarray) -> None:
        """These say where each lane's episode stands before the first step."""
        self._first = memory.copy(), age.copy(), is_shortened.copy()
        self._everywhere = np.ones(len(age), bool)
        self._acted: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._steps: list[Step] = []
        self.steps = 0  # that count

    def add(
        self, observation: np.ndarray, output: np.ndarray, action: np.ndarray, step: Step
    ) -> None:
        self._acted.append((observation, output, action))
        self._steps.append(step)
        self.steps += len(action) if step.counted is None else int(step.counted.sum())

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
        version: int,
        policy: NumpyPolicy,
        unfinished: dict[int, np.ndarray],
        time_limit: int | None,
    ) -> tuple[Batch[np.ndarray], np.ndarray, np.ndarray]:
        """The batch, and the age of each lane's first episode and whether it is shortened.

        `unfinished` has the latest observation of each lane that is within an episode.
        """
        steps, (memory, age, is_shortened) = self._steps, self._first
        observation, output, action = map(np.stack, zip(*self._acted, strict=True))
        counted = np.stack([self._counted(step) for step in steps])
        finals: list[list[np.ndarray]] = [[] for _ in age]
        for by_lane in (*(step.final_observations for step in steps), unfinished):
            for lane, final in by_lane.items():
                finals[lane].append(final)
        batch = from_lanes(
            version=version,
            observation=observation,
            action=action,
            log_prob=policy.log_prob(output, action),
            reward=np.stack([step.reward for step in steps], dtype=np.float32),
            terminated=np.stack([step.terminated for step in steps]),
            truncated=np.stack([step.truncated for step in steps]),
            final_observation=np.stack([final for lane in finals for final in lane]),
            counted=counted,
            first_memory=memory,
            first_age=age,
            time_limit=time_limit,
        )
        kept = counted.any(0)
        return batch, age[kept], is_shortened[kept]

    def of_lanes_with_steps(self, values: np.ndarray) -> np.ndarray:
        return values[np.any([self._counted(step) for step in self._steps], axis=0)]

    def _counted(self, step: Step) -> np.ndarray:
        return self._everywhere if step.counted is None else step.counted
