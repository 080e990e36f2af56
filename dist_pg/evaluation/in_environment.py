"""A policy's return, measured in Gymnasium's own environment."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from dist_pg.envs.playing import play_episode
from dist_pg.envs.protocol import COMMAND_INDEX
from dist_pg.envs.task import Task
from dist_pg.errors import TrainingError
from dist_pg.policies.player import Player, TeamPlayer
from dist_pg.process import child_process, interrupts
from dist_pg.process.caller_state import seed_global_generators

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    return_mean: float
    return_std: float
    length_mean: float
    # At `sampling.episode_limit`. Their returns and lengths are only those up to there.
    cut_episodes: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class TeamEvaluation(Evaluation):
    """Of many agents. The fields that it inherits are about an episode's mean over its agents."""

    team_return_mean: float
    agent_return_means: dict[str, float]  # over the episodes that each took part in


def evaluate(
    player: Player,
    task: Task,
    *,
    episodes: int,
    seed: int,
    episode_limit: int,
    index: int = COMMAND_INDEX,
) -> Evaluation:
    """Deterministic actions. `episode_limit` cuts episodes where the task has no time limit."""
    returns, lengths, cut = [], [], 0
    by_agent: list[dict[Any, float]] = []
    limit, acting = task.time_limit or episode_limit, for_task(player, task)
    seed_global_generators(seed)
    for caution in task.cautions:
        log.warning("%s", caution)

    def act(observation: Any) -> Any:
        child_process.note_progress()
        return acting.act(observation)

    with ExitStack() as stack:
        env: Any = task.seeded(seed).make(index)
        stack.callback(interrupts.close_quietly, env.close)
        for episode in range(episodes):
            acting.reset()
            played = play_episode(env, act, seed=None if episode else seed, limit=limit)
            if not np.isfinite(played.rewards).all():
                raise TrainingError(f"Episode {episode}: the environment's reward is not finite.")
            returns.append(float(sum(played.rewards)))
            lengths.append(len(played.rewards))
            cut += played.was_cut and not task.time_limit
            by_agent += [env.returns] if task.has_many_agents else []
    if cut:
        log.warning("%d episodes were cut at sampling.episode_limit, %d steps.", cut, episode_limit)
    if by_agent:
        return _of_team(by_agent, lengths, cut)
    return Evaluation(episodes, fmean(returns), pstdev(returns), fmean(lengths), cut_episodes=cut)


def for_task(player: Player, task: Task) -> Player | TeamPlayer:
    return TeamPlayer(player) if task.has_many_agents else player


def _of_team(episodes: list[dict[Any, float]], lengths: list[int], cut: int) -> TeamEvaluation:
    means = [fmean(returns.values()) for returns in episodes]
    agents = dict.fromkeys(agent for returns in episodes for agent in returns)
    return TeamEvaluation(
        episodes=len(episodes),
        return_mean=fmean(means),
        return_std=pstdev(means),
        length_mean=fmean(lengths),
        cut_episodes=cut,
        team_return_mean=fmean(sum(returns.values()) for returns in episodes),
        agent_return_means={
            str(agent): fmean(returns[agent] for returns in episodes if agent in returns)
            for agent in agents
        },
    )
