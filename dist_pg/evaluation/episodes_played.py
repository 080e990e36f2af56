"""Episodes in one environment, each with the players that it is given."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dist_pg.envs.playing import play_episode
from dist_pg.envs.protocol import COMMAND_INDEX, SEEDS
from dist_pg.envs.task import Task
from dist_pg.errors import TrainingError
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.policies.player import AnyPlayer, Cast, RandomPlayer, TeamPlayer
from dist_pg.process import child_process, interrupts
from dist_pg.process.caller_state import seed_global_generators

Actor = AnyPlayer | TeamPlayer  # ready for one episode

log = logging.getLogger(__name__)


class Finished(NamedTuple):
    earned: float
    length: int
    was_cut: bool  # at `sampling.episode_limit`
    by_agent: dict[Any, float]


@dataclass(frozen=True)
class Stage:
    """Where an evaluation plays. `episode_limit` cuts episodes if the task has no time limit."""

    task: Task
    seed: int
    episode_limit: int
    index: int = COMMAND_INDEX

    def play_beside(
        self, actor: Callable[[Cast, int], Actor], episodes: int, cast: Cast, baseline: Cast | None
    ) -> tuple[list[Finished], list[Finished]]:
        """The cast's episodes and the baseline's. `actor` gets either, and the episode's number."""
        if baseline is None:
            return list(self.play(actor(cast, number) for number in range(episodes))), []
        seeds = np.random.default_rng([self.seed, 2]).integers(SEEDS, size=episodes).tolist()
        actors = (actor(each, number) for each in (cast, baseline) for number in range(episodes))
        played = list(self.play(actors, 2 * seeds))
        return played[:episodes], played[episodes:]

    def play(self, actors: Iterable[Actor], seeds: Sequence[int] = ()) -> Iterator[Finished]:
        """With no `seeds`, only the first episode has one, and the environment's stream goes on."""
        task, generator = self.task, np.random.default_rng([self.seed, 1])
        seed_global_generators(self.seed)
        for caution in task.cautions:
            log.warning("%s", caution)
        with ExitStack() as stack:
            env: Any = task.seeded(self.seed).make(self.index)
            stack.callback(interrupts.close_quietly, env.close)
            for episode, actor in enumerate(actors):
                seed, limit = None if episode else self.seed, task.time_limit or self.episode_limit
                if seeds:
                    seed_global_generators(seed := seeds[episode])
                    generator = np.random.default_rng([seed, 1])
                played = play_episode(env, acting(actor, generator), seed=seed, limit=limit)
                if not np.isfinite(played.rewards).all():
                    raise TrainingError(
                        f"Episode {episode}: the environment's reward is not finite."
                    )
                by_agent = env.returns if task.has_many_agents else {}
                was_cut = played.was_cut and not task.time_limit
                yield Finished(float(sum(played.rewards)), len(played.rewards), was_cut, by_agent)


def actor_for(cast: Cast, task: Task) -> Actor:
    if task.has_many_agents:
        return TeamPlayer(lambda agent: cast[task.policy_of(agent)])
    return cast[MAIN_POLICY].for_episode()


def acting(actor: Actor, generator: np.random.Generator) -> Callable[[Any], Any]:
    def act(observation: Any) -> Any:
        child_process.note_progress()
        return actor.act(observation, generator)

    return act


def random_cast(task: Task) -> dict[str, RandomPlayer]:
    return {name: RandomPlayer(spaces) for name, spaces in task.policies.items()}
