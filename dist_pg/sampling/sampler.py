"""One worker's job: step many environments with one forward pass, and pack what happened."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_pg.config import Config
from dist_pg.config.groups import MAX_ENVS_PER_WORKER
from dist_pg.envs import answers, masks
from dist_pg.envs.infos import MOST_NAMES
from dist_pg.envs.kind import Backend
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.protocol import FIRST_TRAINING_INDEX, CanCutEpisodes, CanResize, Envs, Share, Step
from dist_pg.envs.task import Task
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import MAIN_POLICY, Batch
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot
from dist_pg.policies.numpy_policy import NumpyPolicy
from dist_pg.process.caller_state import seed_global_generators
from dist_pg.sampling.drift import Drift
from dist_pg.sampling.held_actions import HeldActions
from dist_pg.sampling.recording import First, Recording, padded
from dist_pg.sampling.seeds import Seeds
from dist_pg.sampling.spoilage import Spoilage
from dist_pg.sampling.stagger import first_episode_limits
from dist_pg.spaces import Spaces


@dataclass(frozen=True)
class Assignment:
    """What all of a run's workers share."""

    config: Config
    task: Task
    backend: Backend
    seeds: Seeds

    @classmethod
    def of(cls, config: Config, task: Task, attempt: int = 0) -> "Assignment":
        backend = KINDS[task.kind].backend(task, config.sampling.backend)
        return cls(config, task, backend, Seeds(config.seed, attempt))

    def require_settable(self, attribute: str) -> None:
        KINDS[self.task.kind].require_settable(self.task, self.backend, attribute)


@dataclass
class _Rebuild:
    count: int
    first_index: int
    steps_left: int  # for the old simulator's episodes, which may never end


class Sampler:
    _envs: Envs
    _count: int  # of its environments

    def __init__(
        self,
        assignment: Assignment,
        worker: int,
        env_attributes: Mapping[str, Any] | None = None,
        envs: int | None = None,
        first_index: int = FIRST_TRAINING_INDEX,
        revision: int = 0,
    ) -> None:
        """`worker` numbers the samplers of one attempt; a replacement takes a new number."""
        config, task, seeds = assignment.config, assignment.task, assignment.seeds
        self._config, self._task = config.sampling, task
        seed_global_generators(seeds.global_generators(worker))
        self._generator = np.random.default_rng(seeds.actions(worker))
        self._policy, self._memory_width = (
            NumpyPolicy(task.spaces, config.policy),
            config.policy.memory,
        )
        self._drift = Drift(task.spaces.actions.continuous, self._generator)
        stride = config.sampling.envs_per_worker or MAX_ENVS_PER_WORKER
        self._env_seeds = seeds.environments(worker, stride=stride)
        self._spoilage = Spoilage(task.spaces.rows, worker)
        self._idle_since: float | None = None
        self._rebuild: _Rebuild | None = None

        # Each of these has one row for each lane: an environment, or an agent in one.
        self._observation = task.spaces.rows.zeros(0)
        self._memory = np.zeros((0, self._memory_width), np.float32)
        self._episode_return, self._episode_length = np.zeros(0), np.zeros(0, np.int64)
        self._is_shortened = np.zeros(0, bool)
        self._episode_revision = np.zeros(0, np.int64)

        self._backend, self._threads = (
            assignment.backend.envs,
            config.cluster.threads_per_worker,
        )
        self._attributes, self._revision = dict(env_attributes or {}), revision
        self._ended_revisions: list[int] = []
        self._build_envs(envs or config.most_envs_per_worker, first_index)

    def resize(self, count: int, first_index: int = FIRST_TRAINING_INDEX) -> None:
        """The environments that stay go on with their episodes. A simulator that has to be built
        anew first finishes all that are under way.

        Those that are built get indices from `first_index` on.
        """
        if count == (self._rebuild.count if self._rebuild else self._count):
            return
        if isinstance(self._envs, CanResize):
            kept, self._count = min(count, self._count), count
            added = self._share(count - kept, first_index)
            self._follow_envs(kept, added, self._envs.resize(kept, added))
        else:
            self._rebuild = _Rebuild(count, first_index, self._config.episode_limit)

    def sample(self, snapshot: Snapshot, fragment: int) -> Delivery:
        """`fragment` steps for each environment; with whole episodes, on to the episodes' ends.

        A step that only resets does not count, and each agent's step counts as one.
        """
        started, spoiled_before = time.perf_counter(), self._spoilage.count
        self._policy.adopt(snapshot.policies[MAIN_POLICY])
        self._drift.std[:] = snapshot.drift.get(MAIN_POLICY, 0)
        episodes: list[tuple[float, int]] = []
        self._ended_revisions = []
        recording = self._last_steps(fragment, episodes) or self._fragment(fragment, episodes)
        batch, first = recording.finish(
            snapshot.version, self._policy, self._observation, self._task.longest_episode
        )
        if self._envs.infos.has_seen_a_mask and self._task.mask_source == "unseen":
            raise masks.missing("info")
        idle = started - (self._idle_since or started)
        self._idle_since = time.perf_counter()
        spoiled_episodes = self._spoilage.count - spoiled_before
        return Delivery(
            [batch],
            episodes,
            self._envs.infos.take(),
            busy_seconds=self._idle_since - started,
            idle_seconds=idle,
            first_age=first.age,
            first_is_shortened=first.is_shortened,
            revision=self._revision,
            episode_revisions=self._ended_revisions,
            first_revision=first.revision,
            spoiled_episodes=spoiled_episodes,
            notices=self._notices(batch, spoiled_episodes),
        )

    def set_env(self, attributes: Mapping[str, Any], revision: int = 0) -> None:
        self._attributes |= attributes
        self._envs.set_attributes(attributes)
        self._revision = revision

    def close(self) -> None:
        self._envs.close()

    def _fragment(self, fragment: int, episodes: list[tuple[float, int]]) -> Recording:
        recording = self._new_recording()
        overtime = 0
        while True:
            # In overtime the fragment is done, unless spoiled episodes have taken back every step.
            least_steps = 1 if overtime else fragment * self._count
            if recording.steps < least_steps:
                active = None  # all of them
            elif (active := self._unfinished(overtime)) is None:
                return recording
            episodes += self._step(recording, active)
            overtime += active is not None

    def _last_steps(self, fragment: int, episodes: list[tuple[float, int]]) -> Recording | None:
        """Of a simulator that is to be built anew. Once it has none left, that is done."""
        if not (rebuild := self._rebuild):
            return None
        recording = self._new_recording()
        stop = rebuild.steps_left - fragment
        while rebuild.steps_left and (running := self._running()).any():
            if recording.steps and rebuild.steps_left <= stop:
                break
            episodes += self._step(recording, running)
            rebuild.steps_left -= 1
        if recording.steps:
            return recording
        self._rebuild = None
        self._envs.close()
        self._build_envs(rebuild.count, rebuild.first_index)
        return None

    def _step(self, recording: Recording, active: np.ndarray | None) -> list[tuple[float, int]]:
        """Returns the episodes that it ended."""
        policy, memory_before = self._policy, self._memory
        output, self._memory = policy.output(self._observation, memory_before)
        action = policy.sample(output, self._generator)
        drift, sent = self._drift.step(self._episode_length == 0), action.copy()
        sent[:, : drift.shape[1]] += drift
        with answers.from_a_simulator():
            step = self._envs.step(self._task.spaces.actions.decode(sent), active)
        if step.held is not None:
            self._held.follow(
                step.held, policy, output, action, memory_before, self._memory, recording
            )
        if (lanes := len(step.reward)) > len(action):
            output, action, drift = (padded(each, lanes) for each in (output, action, drift))
            recording.widen(lanes)
            self._keep_lanes(len(self._observation), lanes)
        step, spoiled = self._spoilage.screen(step)
        for lane in spoiled:
            if self._episode_length[lane]:
                recording.drop_episode(lane)
            self._abandon_episode(lane)
        recording.add(self._observation, output, action, drift, step)
        return self._advance(step)

    def _new_recording(self) -> Recording:
        return Recording(
            First(self._memory, self._episode_length, self._is_shortened, self._episode_revision)
        )

    def _running(self) -> np.ndarray:
        running = self._episode_length > 0
        running[self._held.lanes] = True
        return running

    def _keep_lanes(self, kept: int, lanes: int) -> None:
        """The rest, up to `lanes`, start with no episode."""
        self._observation = padded(self._observation[:kept], lanes)
        self._memory = padded(self._memory[:kept], lanes)
        self._is_shortened = padded(self._is_shortened[:kept], lanes)
        self._episode_return = padded(self._episode_return[:kept], lanes)
        self._episode_length = padded(self._episode_length[:kept], lanes)
        self._episode_revision = padded(self._episode_revision[:kept], lanes)
        self._episode_revision[kept:] = self._revision

    def _share(self, count: int, first_index: int) -> Share:
        return Share(list(itertools.islice(self._env_seeds, count)), first_index, self._threads)

    def _build_envs(self, count: int, first_index: int) -> None:
        self._count, share = count, self._share(count, first_index)
        self._envs, self._held = self._backend(self._task, share), HeldActions()
        self._envs.set_attributes(self._attributes)
        with answers.from_a_simulator():
            first_observations = self._envs.reset()
        self._follow_envs(0, share, first_observations)

    def _follow_envs(self, kept: int, added: Share, first_observations: np.ndarray) -> None:
        """Keep the rows of the first `kept` environments, and add rows for the new ones."""
        self._spoilage.follow(kept, first_observations)
        count = len(first_observations)
        self._keep_lanes(kept, kept + count)
        self._observation[kept:] = first_observations
        time_limit = self._task.time_limit
        staggers = self._config.stagger and not self._config.whole_episodes
        if staggers and time_limit and isinstance(self._envs, CanCutEpisodes):
            limits = first_episode_limits(added.seeds, time_limit)
            self._envs.limit_episodes(kept + np.arange(count), limits)
            self._is_shortened[kept:] = limits < time_limit

    def _advance(self, step: Step) -> list[tuple[float, int]]:
        """Move on to the step's observation, and report the episodes that it ended."""
        self._observation = step.observation
        self._episode_return += step.reward
        self._episode_length += 1 if step.counted is None else step.counted
        ended = []
        for env in step.final_observations:
            # One that ends before its cut is left out too, or the short ones would be too many.
            if not self._is_shortened[env]:
                ended.append((float(self._episode_return[env]), int(self._episode_length[env])))
                self._ended_revisions.append(int(self._episode_revision[env]))
            self._is_shortened[env], self._episode_revision[env] = False, self._revision
            self._episode_return[env] = self._episode_length[env] = 0
        if self._memory_width:
            self._memory[self._episode_length == 0] = 0
        return ended

    def _unfinished(self, overtime: int) -> np.ndarray | None:
        """With whole episodes, the environments that must go on past the fragment, if any."""
        if not (self._config.whole_episodes and (running := self._running()).any()):
            return None
        limit = self._config.episode_limit
        if self._task.time_limit is None and max(self._episode_length.max(), overtime) >= limit:
            raise TrainingError(
                f"An episode has not ended after {limit:,} steps, and whole episodes are needed. "
                f"{self._task.how_to_limit}, or raise sampling.episode_limit."
            )
        return running

    def _abandon_episode(self, lane: int) -> None:
        self._episode_return[lane] = self._episode_length[lane] = self._is_shortened[lane] = 0
        if self._spoilage.is_spoiled(lane) and isinstance(self._envs, CanCutEpisodes):
            self._envs.limit_episodes(np.array([lane]), np.array([1]))

    def _notices(self, batch: Batch[np.ndarray], spoiled_episodes: int) -> dict[str, str]:
        notices = {}
        if spoiled_episodes:
            notices["spoiled"] = (
                f"{self._spoilage.latest} Such episodes are left out; see episode/spoiled."
            )
        if left_out := self._envs.infos.left_out:
            limits = " and ".join(f"{most} under {group}/" for group, most in MOST_NAMES.items())
            notices["info"] = (
                f"A worker reports at most {limits}, so it leaves out {', '.join(left_out)} and "
                "any further names."
            )
        if _forbids_everything(batch, self._task.spaces):
            notices["mask"] = (
                "An action mask forbids every value of a choice, so a forbidden action was sent. "
                "Allow at least one, or end the episode there."
            )
        return notices


def _forbids_everything(batch: Batch[np.ndarray], spaces: Spaces) -> bool:
    if spaces.mask is None:
        return False
    masks = spaces.rows.reals(batch.observation)[:, spaces.rows.among_reals(spaces.mask)]
    starts = np.cumsum(spaces.actions.choices) - spaces.actions.choices
    return not np.logical_or.reduceat(masks > 0, starts, axis=1).all()
