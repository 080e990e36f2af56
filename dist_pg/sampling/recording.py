"""From the steps of many columns to a batch, without the steps that do not count."""

import dataclasses

import numpy as np

from dist_pg.envs.protocol import Step
from dist_pg.experience.batch import TIME_MAJOR, Batch
from dist_pg.policies.numpy_policy import NumpyPolicy


class Recording:
    def __init__(self, memory: np.ndarray, age: np.ndarray, is_shortened: np.ndarray) -> None:
        """These say where each column's episode stands before the first step."""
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

    def drop_episode(self, column: int) -> None:
        """Take back the steps of the column's unfinished episode."""
        for time in reversed(range(len(self._steps))):
            if column in (step := self._steps[time]).final_observations:
                return
            counted = self._counted(step).copy()
            self.steps -= int(counted[column])
            counted[column] = False
            self._steps[time] = step._replace(counted=counted)
        for part in self._first:  # The column now opens with a new episode.
            part[column] = 0

    def finish(
        self, version: int, policy: NumpyPolicy, unfinished: dict[int, np.ndarray]
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        """The batch, and the age of each column's first episode and whether it is shortened.

        `unfinished` has the latest observation of each column that is within an episode.
        """
        steps, (memory, age, is_shortened) = self._steps, self._first
        observation, output, action = map(np.stack, zip(*self._acted, strict=True))
        counted = None
        finals: list[list[np.ndarray]] = [[] for _ in age]
        if any(step.counted is not None for step in steps):
            counted = np.stack([self._counted(step) for step in steps])
        for by_column in (*(step.final_observations for step in steps), unfinished):
            for column, final in by_column.items():
                finals[column].append(final)
        batch = Batch(
            version=version,
            observation=observation,
            action=action,
            log_prob=policy.log_prob(output, action),
            reward=np.stack([step.reward for step in steps], dtype=np.float32),
            terminated=np.stack([step.terminated for step in steps]),
            truncated=np.stack([step.truncated for step in steps]),
            final_observation=np.stack([final for column in finals for final in column]),
            length=np.full(len(age), len(steps)),
            memory=memory,
        )
        if counted is None:
            return batch, age, is_shortened
        kept = counted.any(0)
        return _without_gaps(batch, counted), age[kept], is_shortened[kept]

    def _counted(self, step: Step) -> np.ndarray:
        return self._everywhere if step.counted is None else step.counted


def _without_gaps(batch: Batch, counted: np.ndarray) -> Batch:
    """Only the steps that the `[T, B]` mask marks, moved up; a column with none is dropped.

    Gaps lie between episodes, so no segment changes.
    """
    columns, length = np.flatnonzero(counted.any(0)), counted.sum(0)
    times = np.argsort(~counted[:, columns], axis=0, kind="stable")[: length.max()]
    arrays = {name: getattr(batch, name)[times, columns] for name in TIME_MAJOR}
    return dataclasses.replace(
        batch, **arrays, length=length[columns], memory=batch.memory[columns]
    )
