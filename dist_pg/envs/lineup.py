"""Which policy plays each agent: as `agents.policies` says, or else one for each pair of spaces."""

import dataclasses
import fnmatch
import re
from collections.abc import Mapping

from dist_pg.envs.all_agents import Agent, AllAgents
from dist_pg.envs.task import Recipe
from dist_pg.errors import InputError, suggest
from dist_pg.spaces import Spaces, brief

MOST_POLICIES = 256
Groups = dict[str, list[Agent]]


def with_policies(recipe: Recipe, env: AllAgents, spaces: Spaces) -> Recipe:
    """`spaces` are one agent's, with the run's guesses."""
    given = recipe.given_policies
    groups = _as_given(given, env.env.possible_agents) if given else _by_spaces(env)
    if len(groups) > MOST_POLICIES:
        raise InputError(f"There would be more policies than the limit of {MOST_POLICIES}.")
    for name in recipe.frozen:
        if name not in groups:
            hint = suggest(name, groups) or " Name the policies in agents.policies."
            raise InputError(f"agents.frozen names '{name}', which is no policy.{hint}")
    if not groups.keys() - recipe.frozen:
        raise InputError("agents.frozen leaves no policy to learn.")
    if len(groups) == 1 and not given:
        return recipe
    named = {}
    for name, agents in groups.items():
        observation, action = env.spaces_of(agents[0])
        _require_common(env, name, agents)
        named[name] = dataclasses.replace(spaces, observation=observation, action=action)
    by_agent = {agent: name for name, agents in groups.items() for agent in agents}
    return dataclasses.replace(recipe, named_policies=named, policy_by_agent=by_agent)


def _as_given(policies: Mapping[str, str | list[str]], agents: list[Agent]) -> Groups:
    groups: Groups = {name: [] for name in policies}
    owners: dict[Agent, str] = {}
    for name, patterns in policies.items():
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            found = [x for x in agents if str(x) == pattern]
            found = found or [x for x in agents if fnmatch.fnmatchcase(str(x), pattern)]
            if not found:
                raise InputError(
                    f"agents.policies.{name}: '{pattern}' is none of the agents {_listed(agents)}."
                )
            for agent in found:
                if owners.setdefault(agent, name) != name:
                    raise InputError(
                        f"agents.policies gives {agent} to {owners[agent]} and {name}."
                    )
    if left := [agent for agent in agents if agent not in owners]:
        raise InputError(f"agents.policies gives no policy to {_listed(left)}.")
    for agent in agents:
        groups[owners[agent]].append(agent)
    for name in (name for name in groups if not groups[name]):
        raise InputError(f"agents.policies.{name} has no agents.")
    return groups


def _by_spaces(env: AllAgents) -> Groups:
    """A policy is named after its first agent: `adversary` for `adversary_0`, if that will do."""
    alike: list[tuple[object, list[Agent]]] = []
    for agent in env.env.possible_agents:
        own = env.env.observation_space(agent), env.env.action_space(agent)
        if group := next((agents for spaces, agents in alike if spaces == own), None):
            group.append(agent)
        elif len(alike) <= MOST_POLICIES:
            alike.append((own, [agent]))
    full = [re.sub(r"\W", "_", str(agents[0]), flags=re.ASCII)[:60] for _, agents in alike]
    short = [re.sub(r"_?\d+$", "", name) for name in full]
    numbered = [f"policy_{number}" for number in range(len(alike))]
    names = next(x for x in (short, full, numbered) if len(set(x) - {""}) == len(alike))
    return {name: agents for name, (_, agents) in zip(names, alike, strict=True)}


def _require_common(env: AllAgents, name: str, agents: list[Agent]) -> None:
    first = env.spaces_of(agents[0])
    for agent in agents[1:]:
        for role, ours, other in zip(
            ("observation", "action"), first, env.spaces_of(agent), strict=True
        ):
            if ours != other:
                raise InputError(
                    f"{agents[0]} and {agent} cannot share the policy {name}: their {role} spaces "
                    f"are {brief(ours)} and {brief(other)}."
                )


def _listed(agents: list[Agent]) -> str:
    return ", ".join(map(str, agents[:8])) + (", ..." if agents[8:] else "")
