"""One worker's job: step many environments with one forward pass, and pack what happened."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dist_pg.config import Config
from dist_pg.config.running_groups import MAX_ENVS_PER_WORKER
from dist_pg.envs import answers, masks
from dist_pg.envs.agent_lanes import AgentEnvs
from dist_pg.envs.infos import MOST_NAMES, Sums
from dist_pg.envs.kind import Backend
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.protocol import FIRST_TRAINING_INDEX, CanCutEpisodes, CanResize, Envs, Share
from dist_pg.envs.task import Task
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import MAIN_POLICY, Batch
from dist_pg.experience.delivery import Delivery
from dist_pg.experience.snapshot import Snapshot
from dist_pg.policies.player import Borrowed
from dist_pg.process.caller_state import seed_global_generators
from dist_pg.sampling.lanes import Lanes
from dist_pg.sampling.opponents import Opponents
from dist_pg.sampling.seeds import Seeds
from dist_pg.sampling.stagger import first_episode_limits
from dist_pg.sampling.teacher import Teacher
from dist_pg.spaces import Spaces


@dataclass(frozen=True)
class Assignment:
    """What all of a run's workers share."""

    config: Config
    task: Task
    backend: Backend
    seeds: Seeds
    borrowed: Borrowed = field(default_factory=Borrowed)

    @classmethod
    def of(
        cls, config: Config, task: Task, attempt: int = 0, borrowed: Borrowed | None = None
    ) -> "Assignment":
        backend = KINDS[task.kind].backend(task, config.sampling.backend)
        return cls(config, task, backend, Seeds(config.seed, attempt), borrowed or Borrowed())

    def require_settable(self, attribute: str) -> None:
        KINDS[self.task.kind].require_settable(self.task, self.backend, attribute)


@dataclass
class _Rebuild:
    count: int
    first_index: int
    steps_left: int  # for the old simulator's episodes, which may never end


class Sampler:
    _envs: Envs | AgentEnvs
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
        generator, teachers = (
            np.random.default_rng(seeds.actions(worker)),
            assignment.borrowed.teachers,
        )
        self._lanes: dict[str, Lanes] = {}
        for name, spaces in task.learning.items():
            teacher = Teacher(teachers[name], spaces) if teachers else None
            self._lanes[name] = Lanes(name, spaces, config.policy, teacher, generator, worker)
        self._opponents = Opponents(task, config.policy, assignment.borrowed, generator)
        stride = config.sampling.envs_per_worker or MAX_ENVS_PER_WORKER
        self._env_seeds = seeds.environments(worker, stride=stride)
        self._idle_since: float | None = None
        self._rebuild: _Rebuild | None = None
        self._backend, self._threads = assignment.backend.envs, config.cluster.threads_per_worker
        self._attributes, self._revision = dict(env_attributes or {}), revision
        self._build_envs(envs or config.most_envs_per_worker, first_index)

    def resize(self, count: int, first_index: int = FIRST_TRAINING_INDEX) -> None:
        """The environments that stay go on with their episodes. A simulator that has to be built
        anew first finishes all that are under way, and one that cannot be keeps its size.

        Those that are built get indices from `first_index` on.
        """
        if count == (self._rebuild.count if self._rebuild else self._count):
            return
        if KINDS[self._task.kind].is_built_once:
            return
        if isinstance(self._envs, CanResize):
            kept, self._count = min(count, self._count), count
            added = self._share(count - kept, first_index)
            self._follow_envs(kept, added, {MAIN_POLICY: self._envs.resize(kept, added)})
        else:
            self._rebuild = _Rebuild(count, first_index, self._config.episode_limit)

    def sample(self, snapshot: Snapshot, fragment: int) -> Delivery:
        """`fragment` steps for each environment; with whole episodes, on to the episodes' ends.

        A step that only resets does not count, and each agent's step counts as one.
        """
        started, spoiled_before = time.perf_counter(), self._spoiled_episodes
        for lanes in self._lanes.values():
            lanes.adopt(snapshot)
        self._opponents.adopt(snapshot.opponent)
        if not self._last_steps(fragment):
            self._fragment(fragment)
        finished = [
            lanes.finish_batch(snapshot.version, self._task.longest_episode)
            for lanes in self._lanes.values()
            if lanes.recording.steps
        ]
        if self._envs.infos.has_seen_a_mask and self._task.mask_source == "unseen":
            raise masks.missing("info")
        idle = started - (self._idle_since or started)
        self._idle_since = time.perf_counter()
        batches, spoiled = [batch for batch, _ in finished], self._spoiled_episodes - spoiled_before
        ended = [episode for lanes in self._lanes.values() for episode in lanes.ended]
        return Delivery(
            batches,
            [(each.earned, each.length) for each in ended],
            self._envs.infos.take() | self._episodes_by_policy(),
            busy_seconds=self._idle_since - started,
            idle_seconds=idle,
            first_is_shortened=np.concatenate([first.is_shortened for _, first in finished]),
            revision=self._revision,
            episode_revisions=[each.revision for each in ended],
            first_revision=np.concatenate([first.revision for _, first in finished]),
            matches=self._opponents.matches,
            spoiled_episodes=spoiled,
            notices=self._notices(batches, spoiled),
        )

    def set_env(self, attributes: Mapping[str, Any], revision: int = 0) -> None:
        self._attributes |= attributes
        self._envs.set_attributes(attributes)
        self._revision = revision

    def close(self) -> None:
        self._envs.close()

    @property
    def _recorded_steps(self) -> int:
        return sum(lanes.recording.steps for lanes in self._lanes.values())

    @property
    def _spoiled_episodes(self) -> int:
        return sum(lanes.spoilage.count for lanes in self._lanes.values())

    def _fragment(self, fragment: int) -> None:
        self._begin_batches()
        overtime = 0
        while True:
            # In overtime the fragment is done, unless spoiled episodes have taken back every step.
            least_steps = 1 if overtime else fragment * self._count
            if self._recorded_steps < least_steps:
                active = None  # all of them
            elif (active := self._unfinished(overtime)) is None:
                return
            self._step(active)
            overtime += active is not None

    def _last_steps(self, fragment: int) -> bool:
        """Of a simulator that is to be built anew. Once it has none left, that is done."""
        if not (rebuild := self._rebuild):
            return False
        self._begin_batches()
        stop = rebuild.steps_left - fragment
        while rebuild.steps_left and (running := self._running()):
            if self._recorded_steps and rebuild.steps_left <= stop:
                break
            self._step(running)
            rebuild.steps_left -= 1
        if self._recorded_steps:
            return True
        self._rebuild = None
        self._envs.close()
        self._build_envs(rebuild.count, rebuild.first_index)
        return False

    def _begin_batches(self) -> None:
        for lanes in self._lanes.values():
            lanes.begin_batch()

    def _step(self, active: dict[str, np.ndarray] | None) -> None:
        envs, actions = self._envs, {x: lanes.choose_actions() for x, lanes in self._lanes.items()}
        with answers.from_a_simulator():
            if isinstance(envs, AgentEnvs):
                steps = envs.step(actions, active)
            else:
                moving = active[MAIN_POLICY] if active else None
                steps = {MAIN_POLICY: envs.step(actions[MAIN_POLICY], moving)}
        for name, lanes in self._lanes.items():
            spoiled = lanes.follow(steps[name], self._revision)
            if spoiled and isinstance(envs, CanCutEpisodes):
                envs.limit_episodes(np.array(spoiled), np.ones(len(spoiled), np.int64))

    def _running(self) -> dict[str, np.ndarray] | None:
        """The lanes that are within an episode, if any are."""
        running = {name: lanes.running() for name, lanes in self._lanes.items()}
        return running if any(each.any() for each in running.values()) else None

    def _share(self, count: int, first_index: int) -> Share:
        return Share(list(itertools.islice(self._env_seeds, count)), first_index, self._threads)

    def _build_envs(self, count: int, first_index: int) -> None:
        self._count, share = count, self._share(count, first_index)
        self._envs = envs = self._backend(self._task, share)
        envs.set_attributes(self._attributes)
        with answers.from_a_simulator():
            if isinstance(envs, AgentEnvs):
                envs.choose_stand_ins = self._opponents.for_episode
                first_observations = envs.reset()
            else:
                first_observations = {MAIN_POLICY: envs.reset()}
        self._follow_envs(0, share, first_observations)

    def _follow_envs(self, kept: int, added: Share, first: dict[str, np.ndarray]) -> None:
        for name, lanes in self._lanes.items():
            lanes.follow_envs(kept, first[name], self._revision)
        time_limit = self._task.time_limit
        staggers = self._config.stagger and not self._config.whole_episodes
        if staggers and time_limit and isinstance(self._envs, CanCutEpisodes):
            limits = first_episode_limits(added.seeds, time_limit)
            self._envs.limit_episodes(kept + np.arange(len(limits)), limits)
            self._lanes[MAIN_POLICY].is_shortened[kept:] = limits < time_limit

    def _unfinished(self, overtime: int) -> dict[str, np.ndarray] | None:
        """With whole episodes, the lanes that must go on past the fragment, if any."""
        if not (self._config.whole_episodes and (running := self._running())):
            return None
        limit = self._config.episode_limit
        longest = max(overtime, *(lanes.length.max() for lanes in self._lanes.values()))
        if self._task.time_limit is None and longest >= limit:
            raise TrainingError(
                f"An episode has not ended after {limit:,} steps, and whole episodes are needed. "
                f"{self._task.how_to_limit}, or raise sampling.episode_limit."
            )
        return running

    def _episodes_by_policy(self) -> Sums:
        sums: Sums = {}
        for name in self._lanes.keys() & self._task.named_policies.keys():
            if ended := self._lanes[name].ended:
                sums[f"{name}/episode/return"] = sum(x.earned for x in ended), len(ended)
                sums[f"{name}/episode/length"] = sum(x.length for x in ended), len(ended)
        return sums

    def _notices(self, batches: list[Batch[np.ndarray]], spoiled_episodes: int) -> dict[str, str]:
        notices = {}
        if spoiled_episodes:
            latest = max(lanes.spoilage.latest for lanes in self._lanes.values())
            notices["spoiled"] = f"{latest} Such episodes are left out; see episode/spoiled."
        if left_out := self._envs.infos.left_out:
            limits = " and ".join(f"{most} under {group}/" for group, most in MOST_NAMES.items())
            notices["info"] = (
                f"A worker reports at most {limits}, so it leaves out {', '.join(left_out)} and "
                "any further names."
            )
        if any(_forbids_everything(x, self._lanes[x.policy].spaces) for x in batches):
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
