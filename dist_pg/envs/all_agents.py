"""The one place where a PettingZoo `ParallelEnv` is called, and who is alive in it is told."""

import inspect
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Space

from dist_pg.envs import masks
from dist_pg.envs.answers import one_number
from dist_pg.envs.task import Recipe
from dist_pg.envs.wrapping import layers, set_on_owner
from dist_pg.errors import InputError
from dist_pg.spaces import MASK_KEY
from dist_pg.spaces.actions import Actions

STATE_KEY = "state"
_MASK_METHODS = masks.METHOD, MASK_KEY

Agent = Any
ByAgent = dict[Agent, Any]
Ending = tuple[bool, bool]  # terminated, truncated


class Present(ByAgent):
    """The observations of the agents that are listed, and so need an action."""

    beginning: Set[Agent] = frozenset()  # those whose own episodes begin here


class Round(NamedTuple):
    """What one step did to the agents."""

    acted: list[Agent]  # not those that are dead, and only still listed
    rewards: dict[Agent, float]  # of anyone, present or not
    endings: dict[Agent, Ending]
    observations: ByAgent
    infos: ByAgent
    is_ordinary: bool  # All who were present acted and go on, and no one else came or was paid.


class AllAgents(gymnasium.Env):
    """All the agents as one environment. Its spaces are one agent's, and `spaces_of` has any's.

    Observations and actions are dicts of the agents that are present, and the reward is their sum.
    """

    def __init__(self, recipe: Recipe, env: Any) -> None:
        self.env, self._limit = env, recipe.imposed_limit
        self._mask_source = recipe.mask_source if recipe.mask_source in ("info", "method") else None
        self._additions: dict[Agent, dict[str, Space]] = {}
        try:
            if not getattr(env, "possible_agents", None):
                raise InputError(
                    "The environment should list all who may take part, in possible_agents."
                )
            self._possible, agents = set(env.possible_agents), env.possible_agents
            self._state_space = self._added_state(recipe)
            # One with choices, if any has, so that its mask is looked for.
            first = next((x for x in agents if not isinstance(env.action_space(x), Box)), agents[0])
            self.observation_space, self.action_space = self.spaces_of(first)
        except InputError:
            env.close()
            raise
        self.metadata = getattr(env, "metadata", {})

    def spaces_of(self, agent: Agent) -> tuple[Space, Space]:
        """Of its observations, with what the run adds to them, and of its actions."""
        own = self.env.observation_space(agent)
        if added := self._added(agent):
            own = Dict((own.spaces if isinstance(own, Dict) else {"observation": own}) | added)
        return own, self.env.action_space(agent)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed)
        if not self.env.agents:
            raise InputError("The environment has no agents after its reset.")
        self._age, self.present = 0, Present()
        self._living: set[Agent] = set()  # They have acted and not ended, though they may pause.
        self._ended: set[Agent] = set()
        self._lingering: set[Agent] = set()  # ended, and seen to stay dead though listed
        self._masks: dict[Agent, np.ndarray] = {}
        self.returns: dict[Agent, float] = dict.fromkeys(self.env.agents, 0.0)
        self.present = self._of_listed(self._completed(observations, infos or {}))
        given = [(infos or {}).get(agent) or {} for agent in self.env.agents]
        return self.present, next((x for x in given if masks.in_info(x) is not None), given[0])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, paid, terminations, truncations, infos = self.env.step(dict(action))
        self._age += 1
        rewards = {
            agent: reward if isinstance(reward, float) else one_number(reward, "reward")
            for agent, reward in paid.items()
            if agent in self._possible
        }
        acted, endings, is_over = list(self.present), dict[Agent, Ending](), False
        has_flags = any(terminations.values()) or any(truncations.values())
        is_ordinary = not (has_flags or self.present.beginning or self._age == self._limit)
        is_ordinary = is_ordinary and acted == self.env.agents and acted == list(rewards)
        if not is_ordinary:
            acted, endings, is_over = self._follow(terminations, truncations, observations)
            rewards = {agent: x for agent, x in rewards.items() if x or agent in self.returns}
        for agent, reward in rewards.items():
            self.returns[agent] = self.returns.get(agent, 0.0) + reward
        observations = self._completed(observations, infos or {})
        self.round = Round(acted, rewards, endings, observations, infos or {}, is_ordinary)
        self.present = Present() if is_over else self._of_listed(observations)
        return self.present, float(sum(rewards.values())), is_over, False, {}

    def has_wrapper_attr(self, name: str) -> bool:
        if name == masks.METHOD:
            return self._mask_method() is not None
        return super().has_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        set_on_owner(self.env, name, value)
        return True

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _follow(
        self, terminations: ByAgent, truncations: ByAgent, observations: ByAgent
    ) -> tuple[list[Agent], dict[Agent, Ending], bool]:
        """Those who acted, those whose own episodes ended, and whether the whole one did."""
        flags = {agent: (True, bool(truncations.get(agent))) for agent in _set_in(terminations)}
        flags = dict.fromkeys(_set_in(truncations), (False, True)) | flags
        acted = self._follow_lives(flags, observations)
        for agent in acted:
            self.returns.setdefault(agent, 0.0)
        endings = {agent: flags[agent] for agent in flags if agent in self._living}
        is_over = self._ended.issuperset(self.env.agents)
        if is_over or self._age == self._limit:
            # One that has left without a word will not be back.
            endings = dict.fromkeys(sorted(self._living, key=str), (is_over, not is_over)) | endings
            is_over = True
        self._living -= endings.keys()
        return acted, endings, is_over

    def _follow_lives(self, flags: dict[Agent, Ending], observations: ByAgent) -> list[Agent]:
        """Returns those whose actions counted. One that stayed listed after its end has either
        begun anew or is dead, and only the step after that tells."""
        stayed = self._ended.intersection(self.present)
        dead = {agent for agent in stayed if agent in flags or agent not in observations}
        acted = [agent for agent in self.present if not (agent in dead or agent in self._lingering)]
        self._living.update(acted)
        self._lingering = dead.intersection(self.env.agents)
        self._ended.difference_update(agent for agent in self.env.agents if agent not in dead)
        self._ended.update(flags)
        return acted

    def _added(self, agent: Agent) -> dict[str, Space]:
        if agent not in self._additions:
            added = {} if self._state_space is None else {STATE_KEY: self._state_space}
            if self._mask_source and Actions(action := self.env.action_space(agent)).choices:
                added[MASK_KEY] = masks.space_for(action)
            self._additions[agent] = added
        return self._additions[agent]

    def _added_state(self, recipe: Recipe) -> Space | None:
        own = self.env.observation_space(self.env.possible_agents[0])
        if STATE_KEY not in recipe.critic_only or (
            isinstance(own, Dict) and STATE_KEY in own.spaces
        ):
            return None
        self.env.reset(seed=0)
        try:
            state = self.env.state()
        except NotImplementedError:
            raise InputError(
                f"policy.critic_only names '{STATE_KEY}', but this environment has no state()."
            ) from None
        return getattr(self.env, "state_space", None) or Box(-np.inf, np.inf, np.shape(state))

    def _completed(self, observations: ByAgent, infos: ByAgent) -> ByAgent:
        """With the state and the masks, where the run asks for those."""
        if self._state_space is None and not self._mask_source:
            return observations
        shared = {} if self._state_space is None else {STATE_KEY: self.env.state()}
        if self._mask_source:
            self._read_masks(infos)
        completed = {}
        for agent, own in observations.items():
            added = self._added(agent) if agent in self._possible else {}
            if added:
                own = {**(own if isinstance(own, Mapping) else {"observation": own}), **shared}
            if MASK_KEY in added:
                mask = self._masks.get(agent)
                own[MASK_KEY] = np.ones(added[MASK_KEY].shape or ()) if mask is None else mask
            completed[agent] = own
        return completed

    def _read_masks(self, infos: ByAgent) -> None:
        """One that has ended needs none, and then keeps the one before."""
        due = [x for x in self.env.agents if x not in self._ended and MASK_KEY in self._added(x)]
        if self._mask_source == "info":
            given = {x: masks.in_info(infos[x]) for x in infos if x in self._possible}
        elif inspect.signature(method := self._mask_method()).parameters:
            given = {agent: method(agent) for agent in self.env.agents}
        else:
            given = method()
        if not isinstance(given, dict) or any(given.get(agent) is None for agent in due):
            raise masks.missing(self._mask_source)
        self._masks |= {agent: masks.flat(x) for agent, x in given.items() if x is not None}

    def _mask_method(self) -> Any:
        found = (getattr(x, name, None) for x in layers(self.env) for name in _MASK_METHODS)
        return next(filter(callable, found), None)

    def _of_listed(self, observations: ByAgent) -> Present:
        present = Present()
        for agent in self.env.agents:
            if agent in observations and agent in self._possible:
                present[agent] = observations[agent]
            elif agent in self._ended and agent in self.present:
                present[agent] = self.present[agent]
            else:
                raise InputError(
                    f"{agent} is among the agents, so it needs an observation, "
                    "and a place in possible_agents."
                )
        present.beginning = present.keys() - self._living
        return present


def _set_in(flags: ByAgent) -> Iterable[Agent]:
    return (agent for agent, flag in flags.items() if flag)
