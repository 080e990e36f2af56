"""From a target's name to a `Task`: what it names, what kind of simulator that is, its spaces."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dist_pg.config import PolicyConfig
from dist_pg.envs import cautions, wide_ranges
from dist_pg.envs.kind import Kind
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import Wrappers, layers
from dist_pg.errors import InputError, mark_as_users, suggest, summary
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.guesses import WIDEST_RANGE, Guesses

_PLAIN = KINDS["gymnasium"]
_READ_BY_GYMNASIUM_MAKE = "max_episode_steps", "disable_env_checker"


def find(
    name: str,
    kwargs: dict[str, Any],
    folders: Sequence[str] = (),
    wrappers: Wrappers = (),
    action_mask: str = "auto",
    *,
    policy: PolicyConfig | None = None,
    secrets: Sequence[str] = (),
) -> Task:
    """Look `name` up and build it once, so that a wrong id or argument fails at once.

    `secrets` names the variables that it needs wherever it is built.
    """
    policy = policy or PolicyConfig()
    with user_code.importing_from(folders):
        spec, module = _spec_and_module(name, kwargs)
    recipe = Recipe(
        kind=_PLAIN.name,
        make_one=_PLAIN.finished_one,
        spec=spec,
        kwargs=kwargs,
        module=module,
        folders=tuple(folders),
        wrappers=wrappers,
        action_mask=action_mask,
        critic_only=tuple(policy.critic_only),
        takes_index=False,
        secrets={name: secret_values.read(name) for name in secrets},
    )
    try:
        takes_index = "index" not in spec.kwargs | kwargs and recipe.takes("index")
        recipe, env = _with_its_kind(dataclasses.replace(recipe, takes_index=takes_index))
    except InputError:
        raise
    except Exception as error:
        given = f" with env_kwargs {', '.join(kwargs)}" if kwargs else ""
        cause = secret_values.hidden(summary(error))
        refusal = InputError(f"Cannot build {name.rpartition(':')[2]}{given}: {cause}")
        raise (mark_as_users(refusal) if user_code.has_raised(error) else refusal) from error
    guesses = Guesses(
        policy.widest_action_range or WIDEST_RANGE, policy.action_scale, policy.images
    )
    kind = KINDS[recipe.kind]
    with env:
        spaces = Spaces(env.observation_space, env.action_space, recipe.critic_only, guesses)
    if policy.widest_action_range is None:
        widest = wide_ranges.widest_real_range(recipe.make, spaces, kind.has_many_agents)
        guesses = dataclasses.replace(guesses, widest_action_range=widest)
        spaces = dataclasses.replace(spaces, guesses=guesses)
    traits = kind.traits(env)
    time_limit = min(filter(None, [traits.time_limit, *_wrappers_limits(env)]), default=None)
    return Task(
        **vars(recipe),
        name=name,
        spaces=spaces,
        time_limit=time_limit,
        longest_episode=time_limit or traits.longest_episode,
        agents=traits.agents,
        has_many_agents=kind.has_many_agents,
        attributes=frozenset(traits.attributes),
        cautions=tuple(cautions.about(env, spec, spaces)),
    )


def _with_its_kind(recipe: Recipe) -> tuple[Recipe, gymnasium.Env]:
    """And one environment from it. What a function makes shows only once it is called."""
    factory = recipe.factory()
    kind: Kind | None = next((each for each in KINDS.values() if each.is_factory(factory)), None)
    if kind is None:
        made = _called_once(recipe, factory)
        kind = next(each for each in KINDS.values() if each.is_instance(made))
        if kind is _PLAIN and not recipe.takes("num_envs"):  # A simulator may be slow to start.
            spec = dataclasses.replace(recipe.spec, entry_point=lambda **_: made)
            return recipe, dataclasses.replace(recipe, spec=spec).make()
        if hasattr(made, "close"):
            made.close()
    recipe = dataclasses.replace(recipe, kind=kind.name, make_one=kind.finished_one)
    kind.require_usable(recipe)
    return recipe, recipe.make()


def _called_once(recipe: Recipe, factory: Any) -> Any:
    arguments = recipe.spec.kwargs | recipe.arguments()
    for name in _READ_BY_GYMNASIUM_MAKE:
        if not recipe.takes(name):
            arguments.pop(name, None)
    with recipe.building():
        return factory(**({"num_envs": 1} if recipe.takes("num_envs") else {}) | arguments)


def _spec_and_module(name: str, kwargs: dict[str, Any]) -> tuple[EnvSpec, str]:
    for kind in KINDS.values():
        if spec := kind.spec_for(name, kwargs):
            return spec, ""
    module, _, env_id = name.rpartition(":")
    if env_id not in gymnasium.registry and not user_code.is_importable(name):
        return EnvSpec("OwnEnvironment", entry_point=user_code.load(name)), ""
    if module:
        user_code.load(module)
    if env_id in gymnasium.registry:
        return gymnasium.registry[env_id], module
    factory = module and functools.reduce(_attribute, env_id.split("."), user_code.load(module))
    if not callable(factory):
        raise InputError(f"Unknown environment '{env_id}'.{_nearest(env_id)}")
    # Gymnasium takes an entry point's name only for what lies at the top of its module.
    return EnvSpec(env_id, entry_point=factory if "." in env_id else name), module


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _wrappers_limits(env: gymnasium.Env) -> list[int | None]:
    return [
        layer.spec.max_episode_steps
        for layer in layers(env)
        if isinstance(layer, gymnasium.wrappers.TimeLimit) and layer.spec
    ]


def _nearest(env_id: str) -> str:
    if env_id.startswith("ALE/"):
        return f" Atari games are envpool:{env_id.removeprefix('ALE/')}, or ale_py:{env_id}."
    versions = [known for known in gymnasium.registry if known.lower() == env_id.lower()] or [
        known for known, spec in gymnasium.registry.items() if spec.name.lower() == env_id.lower()
    ]
    if versions:
        return f" Did you mean '{versions[-1]}'?"
    return suggest(env_id, gymnasium.registry) or " Name your own as module:EnvId."
