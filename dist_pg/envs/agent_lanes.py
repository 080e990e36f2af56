"""Environments with many agents, as lanes. An agent has one only while its episode is open.

An agent that is absent may still be paid, or come back. So its last action is held until then, or
until its environment's episode ends, and all that it earns meanwhile is that action's reward.
"""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dist_pg.envs.all_agents import Agent, AllAgents, Ending
from dist_pg.envs.infos import InfoSums
from dist_pg.envs.protocol import Share, Step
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


@dataclass
class _Team:
    env: AllAgents
    seats: dict[Agent, int] = field(default_factory=dict)  # the lanes of those that are present
    open: dict[Agent, _Action] = field(default_factory=dict)
    closed: set[Agent] = field(default_factory=set)  # those that have had an episode in this one
    owed: dict[Agent, float] = field(default_factory=dict)  # for their next actions


class AgentEnvs:
    def __init__(self, task: Task, share: Share) -> None:
        self._seeds, self._rows = share.seeds, task.spaces.rows
        self._teams = [_Team(env) for env in built_beside([], task, share)]
        self._observation, self._is_held = self._rows.zeros(0), np.zeros(0, bool)
        self._free: list[int] = []
        self._clock, self._absent_matter = 0, False
        self._most_absent = max(task.agents, _LEAST_ABSENT_IN_TRIAL)
        self.infos = InfoSums()

    def reset(self) -> np.ndarray:
        for team, seed in zip(self._teams, self._seeds, strict=True):
            team.env.reset(seed=seed)
        self._add_lanes(sum(len(team.env.present) for team in self._teams))
        for team in self._teams:
            self._seat(team)
        return self._observation.copy()

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        self._clock += 1
        self._rewards: dict[int, float] = {}  # by lane, of the actions that this step completes
        self._ended: list[_Action] = []
        moving = [team for team in self._teams if active is None or _has_any(team, active)]
        for team in moving:
            team.env.step({agent: action[team.seats[agent]] for agent in team.env.present})
            self._follow(team)
        for team in moving:
            self._seat(team)

        count = len(self._observation)
        reward, finals = np.zeros(count), {}
        terminated, truncated, counted = np.zeros((3, count), bool)
        lanes = list(self._rewards)
        counted[lanes], reward[lanes] = True, list(self._rewards.values())
        for each in self._ended:
            terminated[each.lane], truncated[each.lane] = each.ending or (True, False)
            finals[each.lane] = each.after
        observation, held = self._observation.copy(), self._is_held.copy()
        return Step(observation, reward, terminated, truncated, finals, counted, held)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for team in self._teams:
            for name, value in attributes.items():
                team.env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for team in self._teams:
            team.env.close()

    def _follow(self, team: _Team) -> None:
        happened, present = team.env.round, team.env.present
        for agent in happened.acted:
            if info := happened.infos.get(agent):
                self.infos.add(info)
        if happened.is_ordinary and not (team.open or team.owed):  # Most are, and this is quicker.
            for agent, lane in team.seats.items():
                self._rewards[lane] = happened.rewards.get(agent, 0.0)
            return
        for agent in happened.acted:
            if agent in team.open:  # That was the last action of its episode before.
                self._close(team, agent)
            lane = team.seats.pop(agent)
            team.open[agent] = _Action(
                lane, team.owed.pop(agent, 0.0), self._observation[lane].copy()
            )
        acted = set(happened.acted)
        self._pay(team, acted)
        for agent in [*(x for x in happened.acted if x not in present), *happened.endings]:
            if taken := team.open.get(agent):
                taken.ending = happened.endings.get(agent)
                if agent in happened.observations:
                    taken.after = self._rows.pack(happened.observations[agent])
        for agent in happened.endings:
            self.infos.add_ending(happened.infos.get(agent) or {})

        for agent in present:
            if agent not in present.beginning:  # It goes on, at once or after a pause.
                self._absent_matter |= agent not in acted
                if taken := team.open.pop(agent, None):
                    team.seats[agent], self._is_held[taken.lane] = taken.lane, False
                    self._rewards[taken.lane] = taken.reward
        for agent in [agent for agent in team.seats if agent not in present]:
            heapq.heappush(self._free, team.seats.pop(agent))
        self._hold_or_close(team, happened.acted)
        if not present:
            self._begin_episode(team)

    def _pay(self, team: _Team, acted: set[Agent]) -> None:
        for agent, reward in team.env.round.rewards.items():
            if not reward:
                continue
            if taken := team.open.get(agent):
                taken.reward += reward
                self._absent_matter |= agent not in acted
            else:
                team.owed[agent] = team.owed.get(agent, 0.0) + reward
                self._absent_matter |= agent in team.closed

    def _hold_or_close(self, team: _Team, acted: list[Agent]) -> None:
        for agent in acted:
            if agent in team.open:
                self._is_held[team.open[agent].lane] = True
        if self._absent_matter and team.env.present:
            return
        room = self._most_absent if team.env.present and self._clock < _TRIAL_STEPS else 0
        for agent in list(team.open)[room:]:
            self._close(team, agent)

    def _close(self, team: _Team, agent: Agent) -> None:
        taken = team.open.pop(agent)
        self._rewards[taken.lane], self._is_held[taken.lane] = taken.reward, False
        self._ended.append(taken)
        team.closed.add(agent)
        heapq.heappush(self._free, taken.lane)

    def _begin_episode(self, team: _Team) -> None:
        self.infos.add_total(TEAM_RETURN, sum(team.env.returns.values()), 1)
        self.infos.add(team.env.returns, ("agent_return",))
        team.closed.clear()
        team.owed.clear()
        team.env.reset()

    def _seat(self, team: _Team) -> None:
        for agent, observation in team.env.present.items():
            if agent not in team.seats:
                if not self._free:
                    self._add_lanes(len(self._observation) // 4 + 1)
                team.seats[agent] = heapq.heappop(self._free)
            self._observation[team.seats[agent]] = self._rows.pack(observation)

    def _add_lanes(self, count: int) -> None:
        self._free += range(len(self._observation), len(self._observation) + count)
        self._observation = np.concatenate([self._observation, self._rows.zeros(count)])
        self._is_held = np.concatenate([self._is_held, np.zeros(count, bool)])


def _has_any(team: _Team, active: np.ndarray) -> bool:
    return bool(active[[*team.seats.values(), *(each.lane for each in team.open.values())]].any())
