"""PettingZoo's environments: a `ParallelEnv`, or an `AECEnv`, whose agents take turns."""

import dataclasses
import sys
from typing import Any

import gymnasium

from dist_pg.envs import answers, lineup, open_games, zero_sum
from dist_pg.envs.agent_lanes import AgentEnvs
from dist_pg.envs.all_agents import AllAgents
from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.turns import Turns
from dist_pg.envs.wrapping import attribute_names
from dist_pg.process import caller_state
from dist_pg.spaces import Spaces


class PettingZooKind(Kind):
    name, wraps_the_simulator, has_many_agents = "pettingzoo", True, True

    def is_instance(self, made: Any) -> bool:
        library = sys.modules.get("pettingzoo")
        return library is not None and isinstance(made, library.ParallelEnv | library.AECEnv)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        made = recipe.build(index, **more)
        is_aec = isinstance(made, sys.modules["pettingzoo"].AECEnv)
        return AllAgents(recipe, Turns(made) if is_aec else made)

    def after_trial(self, recipe: Recipe, env: Any, spaces: Spaces) -> Recipe:
        recipe, agents = lineup.with_policies(recipe, env, spaces), env.env.possible_agents
        players = tuple(agents) if len(agents) == 2 else ()
        recipe = dataclasses.replace(recipe, players=players, takes_turns=self._takes_turns(env))
        with caller_state.preserved():
            caller_state.seed_global_generators(0)
            team: Any
            with recipe.make() as team:
                present = answers.reset(team, seed=0)[0]
                lanes = sum(recipe.policy_of(agent) not in recipe.frozen for agent in present)
                is_zero_sum = bool(players) and zero_sum.is_seen(recipe, team, spaces)
                is_open = is_zero_sum and recipe.takes_turns
                is_open = is_open and open_games.hides_nothing(recipe, team, spaces)
        return dataclasses.replace(
            recipe, agents=max(lanes, 1), is_zero_sum=is_zero_sum, hides_nothing=is_open
        )

    def traits(self, env: Any) -> Traits:
        # PettingZoo's own environments keep their time limit under this name.
        limit = getattr(env.env.unwrapped, "max_cycles", None)
        longest = limit if isinstance(limit, int) and limit > 0 else None
        return Traits(attribute_names(env.env), longest_episode=longest)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, AgentEnvs)

    def _takes_turns(self, env: AllAgents) -> bool:
        return isinstance(env.env, Turns)
