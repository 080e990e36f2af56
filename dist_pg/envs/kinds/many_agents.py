"""A PettingZoo `ParallelEnv`, whose agents share one policy. Each agent is a lane of a batch."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Space

from dist_pg.envs.answers import one_number
from dist_pg.envs.infos import InfoSums, metric_name
from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.protocol import Share, Step
from dist_pg.envs.side_by_side import built_beside
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import attribute_names, set_on_owner
from dist_pg.errors import InputError
from dist_pg.spaces import MASK_KEY, brief
from dist_pg.spaces.actions import Actions

STATE_KEY = "state"
TEAM_RETURN = "episode/team_return"
_MOST_NAMED_AGENTS = 32  # Others have no metric of their own.


class PettingZooKind(Kind):
    name, wraps_the_simulator, has_many_agents = "pettingzoo", True, True

    def is_instance(self, made: Any) -> bool:
        library = sys.modules.get("pettingzoo")
        return library is not None and isinstance(made, library.ParallelEnv | library.AECEnv)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return AllAgents(recipe, index, **more)

    def traits(self, env: Any) -> Traits:
        # PettingZoo's own environments keep their time limit under this name.
        limit = getattr(env.env.unwrapped, "max_cycles", None)
        longest = limit if isinstance(limit, int) and limit > 0 else None
        return Traits(attribute_names(env.env), longest_episode=longest, agents=len(env.agents))

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, AgentEnvs)


class Turn(NamedTuple):
    """What became of one agent's action."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[Any, Any]


class AllAgents(gymnasium.Env):
    """All the agents as one environment. Its spaces are those of each agent.

    Observations and actions are dicts of the agents that are present, and the reward is their sum.
    """

    def __init__(self, recipe: Recipe, index: int, **more: Any) -> None:
        self.env = env = recipe.build(index, **more)
        try:
            _require_parallel(env)
            self.agents = list(env.possible_agents)
            self._own_space = _common(env.observation_space, self.agents, "observation")
            self.action_space = _common(env.action_space, self.agents, "action")
            self._added = self._added_spaces(recipe)
        except InputError:
            env.close()
            raise
        self.metadata = getattr(env, "metadata", {})
        self.observation_space = self._own_space
        if self._added:
            own = self._own_space.spaces if isinstance(self._own_space, Dict) else None
            self.observation_space = Dict((own or {"observation": self._own_space}) | self._added)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed)
        if not self.env.agents:
            raise InputError("The environment has no agents after its reset.")
        self.returns: dict[Any, float] = dict.fromkeys(self.env.agents, 0.0)
        self.present = self._of_present(self._completed(observations, infos))
        return self.present, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminations, truncations, infos = self.env.step(dict(action))
        observations, staying = self._completed(observations, infos), set(self.env.agents)
        self.turns = {}
        for agent, before in self.present.items():
            truncated = bool(truncations.get(agent, False))
            has_left = agent not in staying and not truncated
            self.turns[agent] = Turn(
                observation=observations.get(agent, before),
                reward=one_number(rewards.get(agent, 0.0), "reward"),
                terminated=bool(terminations.get(agent, False)) or has_left,
                truncated=truncated,
                info=infos.get(agent, {}),
            )
            self.returns[agent] = self.returns.get(agent, 0.0) + self.turns[agent].reward
        ended = {agent for agent, turn in self.turns.items() if turn.terminated or turn.truncated}
        # Some environments keep their list of agents as it was at an episode's end.
        is_over = staying <= ended
        self.present = {} if is_over else self._of_present(observations)
        return self.present, sum(turn.reward for turn in self.turns.values()), is_over, False, {}

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        set_on_owner(self.env, name, value)
        return True

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _added_spaces(self, recipe: Recipe) -> dict[str, Space]:
        own_keys = self._own_space.spaces if isinstance(self._own_space, Dict) else {}
        added: dict[str, Space] = {}
        if STATE_KEY in recipe.critic_only and STATE_KEY not in own_keys:
            added[STATE_KEY] = self._state_space()
        if recipe.action_mask == "info" and MASK_KEY not in own_keys:
            added[MASK_KEY] = MultiBinary(sum(Actions(self.action_space).choices))
        return added

    def _state_space(self) -> Space:
        self.env.reset(seed=0)
        try:
            state = self.env.state()
        except NotImplementedError:
            raise InputError(
                f"policy.critic_only names '{STATE_KEY}', but this environment has no state()."
            ) from None
        return getattr(self.env, "state_space", None) or Box(-np.inf, np.inf, np.shape(state))

    def _completed(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> dict[Any, Any]:
        """With the state and the masks from `infos`, where the run asks for those."""
        if not self._added:
            return observations
        shared = {STATE_KEY: self.env.state()} if STATE_KEY in self._added else {}
        completed = {}
        for agent, own in observations.items():
            parts = (own if isinstance(self._own_space, Dict) else {"observation": own}) | shared
            if MASK_KEY in self._added:
                parts[MASK_KEY] = self._mask_of(agent, infos.get(agent, {}))
            completed[agent] = parts
        return completed

    def _mask_of(self, agent: Any, info: dict[Any, Any]) -> np.ndarray:
        if MASK_KEY in info:
            return np.ravel(info[MASK_KEY])
        if agent in self.env.agents:
            raise InputError(f"action_mask is info, but the info of {agent} has no {MASK_KEY}.")
        return np.ones(self._added[MASK_KEY].shape or ())

    def _of_present(self, observations: dict[Any, Any]) -> dict[Any, Any]:
        for agent in self.env.agents:
            if agent not in observations or agent not in self.agents:
                raise InputError(
                    f"{agent} is among the agents, so it needs an observation, "
                    "and a place in possible_agents."
                )
        return {agent: observations[agent] for agent in self.env.agents}


class AgentEnvs:
    def __init__(self, task: Task, share: Share) -> None:
        self._seeds, self._rows, self._size = share.seeds, task.spaces.rows, task.agents
        self._envs = built_beside([], task.make, share.indices)
        self._place = {agent: place for place, agent in enumerate(self._envs[0].agents)}
        self._observation = self._rows.zeros(len(self._envs) * self._size)
        self.infos = InfoSums()

    def reset(self) -> np.ndarray:
        for number, (env, seed) in enumerate(zip(self._envs, self._seeds, strict=True)):
            env.reset(seed=seed)
            self._observe(number)
        return self._observation.copy()

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        count = len(self._observation)
        reward, finals = np.zeros(count), {}
        terminated, truncated, counted = np.zeros((3, count), bool)
        for number, env in enumerate(self._envs):
            first = number * self._size
            if active is not None and not active[first : first + self._size].any():
                continue
            env.step({agent: action[first + self._place[agent]] for agent in env.present})
            for agent, turn in env.turns.items():
                lane = first + self._place[agent]
                counted[lane], reward[lane] = True, turn.reward
                if turn.info:
                    self.infos.add(turn.info)
                if turn.terminated or turn.truncated:
                    terminated[lane], truncated[lane] = turn.terminated, turn.truncated
                    self.infos.add_ending(turn.info)
                    finals[lane] = self._rows.pack(turn.observation)
            if not env.present:
                self._report(env.returns)
                env.reset()
            self._observe(number)
        return Step(self._observation.copy(), reward, terminated, truncated, finals, counted)

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for env in self._envs:
            for name, value in attributes.items():
                set_on_owner(env.env, name, value)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _observe(self, number: int) -> None:
        for agent, observation in self._envs[number].present.items():
            lane = number * self._size + self._place[agent]
            self._observation[lane] = self._rows.pack(observation)

    def _report(self, returns: dict[Any, float]) -> None:
        self.infos.add_total(TEAM_RETURN, sum(returns.values()), 1)
        for agent, earned in returns.items():
            if self._place[agent] < _MOST_NAMED_AGENTS:
                self.infos.add_total(metric_name("agent_return", agent), earned, 1)


def _require_parallel(env: Any) -> None:
    if isinstance(env, sys.modules["pettingzoo"].AECEnv):
        if env.metadata.get("is_parallelizable"):
            fix = "Name its parallel_env, or set wrappers: [pettingzoo.utils:aec_to_parallel]."
        else:
            fix = "Its agents take turns, and no wrapper can make them act at once."
        raise InputError(f"This is a turn-based AECEnv, and dist_pg needs a ParallelEnv. {fix}")
    if not getattr(env, "possible_agents", None):
        raise InputError("The environment should list all who may take part, in possible_agents.")


def _common(space_of: Any, agents: list[Any], role: str) -> Space:
    first = space_of(agents[0])
    for agent in agents[1:]:
        if (other := space_of(agent)) != first:
            wrapper = "pad_observations_v0" if role == "observation" else "pad_action_space_v0"
            raise InputError(
                f"The agents share one policy, but the {role} space of {agents[0]} is "
                f"{brief(first)} and that of {agent} is {brief(other)}. "
                f"SuperSuit can pad them: wrappers: [supersuit:{wrapper}]."
            )
    return first
