"""A run against an opponent. It takes each side in turn, and the opponent all other agents."""

import itertools
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.evaluation.episodes_played import Finished, Stage
from dist_pg.evaluation.in_environment import Evaluation, of_returns, with_lead
from dist_pg.policies.player import Cast, TeamPlayer

Side = frozenset[Any]  # of agents


@dataclass(frozen=True)
class MatchEvaluation(Evaluation):
    """A side's return is the mean of its agents'. The one with the higher wins."""

    opponent_return_mean: float
    win_rate: float
    draw_rate: float
    loss_rate: float


def is_self_play(config: Config, task: Task) -> bool:
    """Then the run's return against itself says nothing."""
    return bool(config.agents.league) or (task.is_zero_sum and not task.frozen)


def sides_of(task: Task, policy: str | None = None) -> list[Side]:
    if task.named_policies and len(task.named_policies) > 1:
        names, owners = [policy] if policy else list(task.learning), task.policy_by_agent
        return [frozenset(x for x in owners if owners[x] == name) for name in names]
    if not task.has_many_agents:
        raise InputError(f"An opponent needs an agent to play, and {task.name} has only one.")
    if task.players:
        return [frozenset([player]) for player in task.players]
    env: Any
    with task.make() as env:
        agents = env.env.possible_agents
    return [frozenset([agent]) for agent in agents]


def policies_against(task: Task, sides: list[Side]) -> list[str]:
    """Those that an opponent needs."""
    met = {name for side in sides for x, name in task.policy_by_agent.items() if x not in side}
    return [name for name in task.policies if name in met or not task.named_policies]


def play(
    ours: Cast,
    theirs: Cast,
    stage: Stage,
    sides: list[Side],
    episodes: int,
    baseline: Cast | None = None,
) -> MatchEvaluation:
    """A `baseline` plays the same matches in the run's place."""
    taken = list(itertools.islice(itertools.cycle(sides), episodes))

    def team(own: Cast, episode: int) -> TeamPlayer:
        side, policy_of = taken[episode], stage.task.policy_of
        return TeamPlayer(lambda agent: (own if agent in side else theirs)[policy_of(agent)])

    def returns(played: list[Finished], *, of_side: bool) -> list[float]:
        return [
            fmean([earned for x, earned in each.by_agent.items() if (x in side) == of_side] or [0])
            for side, each in zip(taken, played, strict=True)
        ]

    played, of_baseline = stage.play_beside(team, episodes, ours, baseline)
    own, others = returns(played, of_side=True), returns(played, of_side=False)
    lead = np.sign(np.subtract(own, others)) * ~np.isclose(own, others, rtol=1e-9, atol=0)
    found = MatchEvaluation(
        **vars(of_returns(own, played, stage)),
        opponent_return_mean=fmean(others),
        win_rate=float((lead > 0).mean()),
        draw_rate=float((lead == 0).mean()),
        loss_rate=float((lead < 0).mean()),
    )
    return with_lead(found, own, returns(of_baseline, of_side=True)) if of_baseline else found
