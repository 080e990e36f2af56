"""A PettingZoo `ParallelEnv`, whose agents share one policy."""

import dataclasses
import sys
from typing import Any

import gymnasium

from dist_pg.envs import answers
from dist_pg.envs.agent_lanes import AgentEnvs
from dist_pg.envs.all_agents import AllAgents
from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import attribute_names
from dist_pg.errors import InputError
from dist_pg.process import caller_state
from dist_pg.spaces import Spaces, brief


class PettingZooKind(Kind):
    name, wraps_the_simulator, has_many_agents = "pettingzoo", True, True

    def is_instance(self, made: Any) -> bool:
        library = sys.modules.get("pettingzoo")
        return library is not None and isinstance(made, library.ParallelEnv | library.AECEnv)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return AllAgents(recipe, index, **more)

    def after_trial(self, recipe: Recipe, env: Any, spaces: Spaces) -> Recipe:
        _require_common(env.env.observation_space, env.env.possible_agents, "observation")
        _require_common(env.env.action_space, env.env.possible_agents, "action")
        with caller_state.preserved(), recipe.make() as team:
            present = answers.reset(team, seed=0)[0]
        return dataclasses.replace(recipe, agents=len(present))

    def traits(self, env: Any) -> Traits:
        # PettingZoo's own environments keep their time limit under this name.
        limit = getattr(env.env.unwrapped, "max_cycles", None)
        longest = limit if isinstance(limit, int) and limit > 0 else None
        return Traits(attribute_names(env.env), longest_episode=longest)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, AgentEnvs)


def _require_common(space_of: Any, agents: list[Any], role: str) -> None:
    first = space_of(agents[0])
    for agent in agents[1:]:
        if (other := space_of(agent)) != first:
            wrapper = "pad_observations_v0" if role == "observation" else "pad_action_space_v0"
            raise InputError(
                f"The agents share one policy, but the {role} space of {agents[0]} is "
                f"{brief(first)} and that of {agent} is {brief(other)}. "
                f"SuperSuit can pad them: wrappers: [supersuit:{wrapper}]."
            )
