"""A policy's return, measured in Gymnasium's own environment."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, pstdev
from typing import Any, TypeVar

from dist_pg.envs.task import Task
from dist_pg.evaluation import intervals
from dist_pg.evaluation.episodes_played import Finished, Stage, actor_for
from dist_pg.evaluation.intervals import Interval
from dist_pg.policies.player import Cast

E = TypeVar("E", bound="Evaluation")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    episodes: int
    return_mean: float
    return_std: float
    length_mean: float
    # At `sampling.episode_limit`. Their returns and lengths are only those up to there.
    cut_episodes: int = field(default=0, kw_only=True)
    return_interval: Interval | None = field(default=None, kw_only=True)  # of the mean, for 95%
    # With a baseline. The lead is taken episode by episode, on the same seeds.
    baseline_return_mean: float | None = field(default=None, kw_only=True)
    lead_mean: float | None = field(default=None, kw_only=True)
    lead_interval: Interval | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class TeamEvaluation(Evaluation):
    """Of many agents. The fields that it inherits are about the mean of those that have learned."""

    team_return_mean: float
    agent_return_means: dict[str, float]  # over the episodes that each took part in
    # Of the mean over each named policy's agents.
    policy_return_means: dict[str, float]
    policy_return_stds: dict[str, float]


def evaluate(cast: Cast, stage: Stage, episodes: int, baseline: Cast | None = None) -> Evaluation:
    task = stage.task
    played, others = stage.play_beside(
        lambda own, _: actor_for(own, task), episodes, cast, baseline
    )
    found = summary(played, stage)
    return with_lead(found, _returns(played, task), _returns(others, task)) if others else found


def _returns(played: Sequence[Finished], task: Task) -> list[float]:
    """One for each episode."""
    if not task.has_many_agents:
        return [each.earned for each in played]
    own = (
        [x.by_agent[a] for a in x.by_agent if task.policy_of(a) in task.learning] for x in played
    )
    return [fmean(returns or [0]) for returns in own]


def with_lead(found: E, own: Sequence[float], of_baseline: Sequence[float]) -> E:
    leads = [ours - theirs for ours, theirs in zip(own, of_baseline, strict=True)]
    return replace(
        found,
        baseline_return_mean=fmean(of_baseline),
        lead_mean=fmean(leads),
        lead_interval=intervals.of_mean(leads),
    )


def summary(played: Sequence[Finished], stage: Stage) -> Evaluation:
    task = stage.task
    if not task.has_many_agents:
        return of_returns(_returns(played, task), played, stage)

    def means_of(policies: Any) -> list[float]:
        own = ([x.by_agent[a] for a in x.by_agent if task.policy_of(a) in policies] for x in played)
        return [fmean(returns) for returns in own if returns] or [0.0]

    agents = dict.fromkeys(agent for each in played for agent in each.by_agent)
    by_policy = {name: means_of([name]) for name in task.named_policies}
    return TeamEvaluation(
        **vars(of_returns(means_of(task.learning), played, stage)),
        team_return_mean=fmean(sum(each.by_agent.values()) for each in played),
        agent_return_means={
            str(agent): fmean(each.by_agent[agent] for each in played if agent in each.by_agent)
            for agent in agents
        },
        policy_return_means={name: fmean(means) for name, means in by_policy.items()},
        policy_return_stds={name: pstdev(means) for name, means in by_policy.items()},
    )


def of_returns(returns: list[float], played: Sequence[Finished], stage: Stage) -> Evaluation:
    if cut := sum(each.was_cut for each in played):
        limit = stage.episode_limit
        log.warning("%d episodes were cut at sampling.episode_limit, %d steps.", cut, limit)
    length = fmean(each.length for each in played)
    return Evaluation(
        len(played),
        fmean(returns),
        pstdev(returns),
        length,
        cut_episodes=cut,
        return_interval=intervals.of_mean(returns),
    )
