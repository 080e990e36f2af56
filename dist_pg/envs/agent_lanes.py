"""Environments with many agents, as lanes. An agent has one only while its episode is open.

An agent that is absent may still be paid, or come back, as a player does whose turn is over. So its
last action is held until then, or until its environment's episode ends, and all that it earns
meanwhile is that action's reward. An agent that a stand-in plays has no lane.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dist_pg.envs.all_agents import Agent, AllAgents, ByAgent, Ending, Round
from dist_pg.envs.infos import InfoSums
from dist_pg.envs.lane_table import LaneTable
from dist_pg.envs.protocol import Share, StandIns, Step
from dist_pg.envs.side_by_side import built_beside
from dist_pg.envs.task import Task

TEAM_RETURN = "episode/team_return"
# Holding an action delays what it teaches, and fills a lane. So unless an absent agent is seen to
# be paid or to come back, it is done only for so many steps, and for so many agents of each.
_TRIAL_STEPS, _LEAST_ABSENT_IN_TRIAL = 1000, 4


@dataclass
class _Action:
    """One that has been taken, and whose outcome is not complete."""

    lane: int
    reward: float
    after: np.ndarray  # the latest observation
    ending: Ending | None = None


@dataclass(eq=False)
class Team:
    env: AllAgents
    stand_ins: StandIns | None = None
    seats: dict[Agent, int] = field(default_factory=dict)  # the lanes of those that are present
    open: dict[Agent, _Action] = field(default_factory=dict)
    closed: set[Agent] = field(default_factory=set)  # those that have had an episode in this one
    owed: dict[Agent, float] = field(default_factory=dict)  # for their next actions

    def learning(self, by_agent: ByAgent) -> ByAgent:
        if not self.stand_ins:
            return by_agent
        return {x: each for x, each in by_agent.items() if x not in self.stand_ins.agents}

    def round(self) -> Round:
        """What the last step did to those who learn."""
        happened = self.env.round
        if not self.stand_ins:
            return happened
        return happened._replace(
            acted=list(self.learning(dict.fromkeys(happened.acted))),
            rewards=self.learning(happened.rewards),
            endings=self.learning(happened.endings),
        )


class AgentEnvs:
    """As `protocol.Envs`, but each array and each `Step` is in a dict by policy."""

    def __init__(self, task: Task, share: Share) -> None:
        self._seeds, self._policy_of = share.seeds, task.policy_of
        self._tables = {name: LaneTable(each.rows) for name, each in task.learning.items()}
        self._teams = [Team(env) for env in self._build(task, share)]
        self._clock, self._absent_matter = 0, task.takes_turns
        self._most_absent = max(task.agents, _LEAST_ABSENT_IN_TRIAL)
        self.infos = InfoSums()
        self.choose_stand_ins: Callable[[], StandIns | None] = lambda: None  # for each episode

    def reset(self) -> dict[str, np.ndarray]:
        for team, seed in zip(self._teams, self._seeds, strict=True):
            self._reset(team, seed)
        tables = [self._table(x) for team in self._teams for x in team.learning(team.env.present)]
        for table in self._tables.values():
            table.add(max(tables.count(table), 1))
        for team in self._teams:
            self._seat(team)
        return {name: table.observation.copy() for name, table in self._tables.items()}

    def step(
        self, actions: Mapping[str, Any], active: Mapping[str, np.ndarray] | None = None
    ) -> dict[str, Step]:
        self._clock += 1
        moving = [team for team in self._teams if active is None or self._has_any(team, active)]
        self._move({team: self._actions_of(team, actions) for team in moving})
        for team in moving:
            self._seat(team)
        return {name: table.take_step() for name, table in self._tables.items()}

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for team in self._teams:
            for name, value in attributes.items():
                team.env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for team in self._teams:
            team.env.close()

    def _build(self, task: Task, share: Share) -> list[AllAgents]:
        return built_beside([], task, share)

    def _move(self, actions: dict[Team, ByAgent]) -> None:
        for team, own in actions.items():
            self._play(team, own)
            if not team.env.present:
                self._reset(team)

    def _reset(self, team: Team, seed: int | None = None) -> None:
        team.env.reset(seed=seed)
        team.stand_ins = self.choose_stand_ins()

    def _play(self, team: Team, actions: ByAgent) -> None:
        team.env.step(actions)
        self._follow(team)
        if not team.env.present:
            self.infos.add_total(TEAM_RETURN, sum(team.env.returns.values()), 1)
            self.infos.add(team.env.returns, ("agent_return",))
            team.closed.clear()
            team.owed.clear()
            if team.stand_ins:
                team.stand_ins.end(team.env.returns)

    def _table(self, agent: Agent) -> LaneTable:
        return self._tables[self._policy_of(agent)]

    def _actions_of(self, team: Team, actions: Mapping[str, Any]) -> ByAgent:
        own = {x: actions[self._policy_of(x)][lane] for x, lane in team.seats.items()}
        own |= team.stand_ins.act(team.env.present) if team.stand_ins else {}
        return {agent: own[agent] for agent in team.env.present}

    def _follow(self, team: Team) -> None:
        happened, present = team.round(), team.learning(team.env.present)
        for agent in happened.acted:
            if info := happened.infos.get(agent):
                self.infos.add(info)
        if happened.is_ordinary and not (team.open or team.owed):  # Most are, and this is quicker.
            for agent, lane in team.seats.items():
                self._table(agent).complete(lane, happened.rewards.get(agent, 0.0))
            return
        for agent in happened.acted:
            if agent in team.open:  # That was the last action of its episode before.
                self._close(team, agent)
            lane = team.seats.pop(agent)
            seen = self._table(agent).observation[lane].copy()
            team.open[agent] = _Action(lane, team.owed.pop(agent, 0.0), seen)
        acted = set(happened.acted)
        self._pay(team, happened.rewards, acted)
        for agent in [*(x for x in happened.acted if x not in present), *happened.endings]:
            if taken := team.open.get(agent):
                taken.ending = happened.endings.get(agent)
                if agent in happened.observations:
                    taken.after = self._table(agent).rows.pack(happened.observations[agent])
        for agent in happened.endings:
            self.infos.add_ending(happened.infos.get(agent) or {})

        for agent in present:
            if agent not in team.env.present.beginning:  # It goes on, at once or after a pause.
                self._absent_matter |= agent not in acted
                if taken := team.open.pop(agent, None):
                    team.seats[agent] = taken.lane
                    self._table(agent).complete(taken.lane, taken.reward)
        for agent in [agent for agent in team.seats if agent not in present]:
            self._table(agent).release(team.seats.pop(agent))
        self._hold_or_close(team, happened.acted)

    def _pay(self, team: Team, rewards: dict[Agent, float], acted: set[Agent]) -> None:
        for agent, reward in rewards.items():
            if not reward:
                continue
            if taken := team.open.get(agent):
                taken.reward += reward
                self._absent_matter |= agent not in acted
            else:
                team.owed[agent] = team.owed.get(agent, 0.0) + reward
                self._absent_matter |= agent in team.closed

    def _hold_or_close(self, team: Team, acted: list[Agent]) -> None:
        for agent in acted:
            if agent in team.open:
                self._table(agent).is_held[team.open[agent].lane] = True
        if self._absent_matter and team.env.present:
            return
        room = self._most_absent if team.env.present and self._clock < _TRIAL_STEPS else 0
        for agent in list(team.open)[room:]:
            self._close(team, agent)

    def _close(self, team: Team, agent: Agent) -> None:
        taken, table = team.open.pop(agent), self._table(agent)
        table.complete(taken.lane, taken.reward)
        table.end(taken.lane, taken.ending or (True, False), taken.after)
        team.closed.add(agent)

    def _seat(self, team: Team) -> None:
        for agent, observation in team.learning(team.env.present).items():
            table = self._table(agent)
            if agent not in team.seats:
                team.seats[agent] = table.take()
            table.observation[team.seats[agent]] = table.rows.pack(observation)

    def _has_any(self, team: Team, active: Mapping[str, np.ndarray]) -> bool:
        lanes = [*team.seats.items(), *((agent, each.lane) for agent, each in team.open.items())]
        return any(active[self._policy_of(agent)][lane] for agent, lane in lanes)
