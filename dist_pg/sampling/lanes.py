"""One policy's lanes in a worker: their actions, their episodes, and the batch that they make."""

from typing import Any, NamedTuple

import numpy as np

from dist_pg.config import PolicyConfig
from dist_pg.envs.protocol import Step
from dist_pg.experience.batch import Batch
from dist_pg.experience.snapshot import Snapshot
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.sampling.drift import Drift
from dist_pg.sampling.held_actions import HeldActions
from dist_pg.sampling.recording import First, Recording, padded
from dist_pg.sampling.spoilage import Spoilage
from dist_pg.sampling.teacher import Teacher
from dist_pg.spaces import Spaces


class Ended(NamedTuple):
    earned: float
    length: int
    revision: int  # of the environments, as it began


class Lanes:
    recording: Recording

    def __init__(
        self,
        name: str,
        spaces: Spaces,
        config: PolicyConfig,
        teacher: Teacher | None,
        generator: np.random.Generator,
        worker: int,
    ) -> None:
        self.name, self.spaces, self._teacher, self._generator = name, spaces, teacher, generator
        self._policy = NumpyPolicy(spaces, config)
        self._drift = Drift(spaces.actions.continuous, generator)
        self.spoilage, self._held = Spoilage(spaces.rows, worker), HeldActions()
        self.ended: list[Ended] = []  # since the last snapshot

        # Each of these has one row for each lane: an environment, or an agent in one.
        self.observation = spaces.rows.zeros(0)
        self._memory = np.zeros((0, self._policy.memory_width), np.float32)
        self._earned, self.length = np.zeros(0), np.zeros(0, np.int64)
        self.is_shortened, self._revision = np.zeros(0, bool), np.zeros(0, np.int64)

    def follow_envs(self, kept: int, first_observations: np.ndarray, revision: int) -> None:
        """Keep the rows of the first `kept` lanes, and add rows for the new ones."""
        self.spoilage.follow(kept, first_observations)
        self._keep(kept, kept + len(first_observations), revision)
        self.observation[kept:] = first_observations
        if not kept:
            self._held = HeldActions()

    def adopt(self, snapshot: Snapshot) -> None:
        self._policy.adopt(snapshot.policies[self.name])
        self._drift.std[:] = snapshot.drift.get(self.name, 0)
        self.ended = []

    def begin_batch(self) -> None:
        first = First(self._memory, self.length, self.is_shortened, self._revision)
        self.recording = Recording(first)

    def choose_actions(self) -> Any:
        """In the simulator's form. `follow` comes next."""
        output, memory = self._policy.output(self.observation, self._memory)
        action = self._policy.sample(output, self._generator)
        drift, sent = self._drift.step(self.length == 0), action.copy()
        sent[:, : drift.shape[1]] += drift
        self._chosen = output, action, drift, memory
        return self.spaces.actions.decode(sent)

    def follow(self, step: Step, revision: int) -> list[int]:
        """Returns the lanes whose episodes it has spoiled, and which go on."""
        (output, action, drift, memory), recording = self._chosen, self.recording
        if step.held is not None:
            self._held.follow(
                step.held, self._policy, output, action, self._memory, memory, recording
            )
        self._memory, advice = memory, drift[:, :0]
        if self._teacher:
            advice = self._teacher.advice(self.observation, self.length == 0, step.held)
        acted: tuple[np.ndarray, ...] = output, action, drift, advice
        if (lanes := len(step.reward)) > len(action):
            acted = tuple(padded(each, lanes) for each in acted)
            recording.widen(lanes)
            self._keep(len(self.observation), lanes, revision)
        step, spoiled = self.spoilage.screen(step)
        for lane in spoiled:
            if self.length[lane]:
                recording.drop_episode(lane)
            self._earned[lane] = self.length[lane] = self.is_shortened[lane] = 0
        recording.add((self.observation, *acted), step)
        self._advance(step, revision)
        return [lane for lane in spoiled if self.spoilage.is_spoiled(lane)]

    def finish_batch(self, version: int, time_limit: int | None) -> tuple[Batch[np.ndarray], First]:
        return self.recording.finish(self.name, version, self._policy, self.observation, time_limit)

    def running(self) -> np.ndarray:
        running = self.length > 0
        running[self._held.lanes] = True
        return running

    def _keep(self, kept: int, lanes: int, revision: int) -> None:
        """The rest, up to `lanes`, start with no episode."""
        self.observation = padded(self.observation[:kept], lanes)
        self._memory = padded(self._memory[:kept], lanes)
        self.is_shortened = padded(self.is_shortened[:kept], lanes)
        self._earned = padded(self._earned[:kept], lanes)
        self.length = padded(self.length[:kept], lanes)
        self._revision = padded(self._revision[:kept], lanes)
        self._revision[kept:] = revision

    def _advance(self, step: Step, revision: int) -> None:
        self.observation = step.observation
        self._earned += step.reward
        self.length += 1 if step.counted is None else step.counted
        for lane in step.final_observations:
            # One that ends before its cut is left out too, or the short ones would be too many.
            if not self.is_shortened[lane]:
                parts = self._earned[lane], self.length[lane], self._revision[lane]
                self.ended.append(Ended(*(part.item() for part in parts)))
            self.is_shortened[lane], self._revision[lane] = False, revision
            self._earned[lane] = self.length[lane] = 0
        if self._policy.memory_width:
            self._memory[self.length == 0] = 0
