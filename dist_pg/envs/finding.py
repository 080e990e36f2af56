"""From a target's name to a `Task`: what it names, what kind of simulator that is, its spaces."""

import dataclasses
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from dist_pg.config import PolicyConfig
from dist_pg.envs import agents, cautions, env_pool, wide_ranges
from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import Wrappers, attribute_names, layers
from dist_pg.errors import InputError, mark_as_users, suggest, summary
from dist_pg.process import user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.guesses import WIDEST_RANGE, Guesses

_ENVPOOL = "dist_pg.envs.env_pool:build"
_READ_BY_GYMNASIUM_MAKE = "max_episode_steps", "disable_env_checker"


def find(
    name: str,
    kwargs: dict[str, Any],
    folders: Sequence[str] = (),
    wrappers: Wrappers = (),
    action_mask: str = "auto",
    *,
    policy: PolicyConfig | None = None,
    pass_index: bool = True,
) -> Task:
    """Look `name` up and build it once, so that a wrong id or argument fails at once."""
    policy = policy or PolicyConfig()
    with user_code.importing_from(folders):
        spec, module = _spec_and_module(name, kwargs)
    recipe = Recipe(
        kind="gymnasium",
        spec=spec,
        kwargs=kwargs,
        module=module,
        folders=tuple(folders),
        wrappers=wrappers,
        action_mask=action_mask,
        critic_only=tuple(policy.critic_only),
        takes_index=False,
    )
    try:
        is_index_free = pass_index and "index" not in spec.kwargs | kwargs
        takes_index = is_index_free and "index" in _parameters(recipe.factory())
        recipe, env = _with_its_kind(dataclasses.replace(recipe, takes_index=takes_index))
    except InputError:
        raise
    except Exception as error:
        given = f" with env_kwargs {', '.join(kwargs)}" if kwargs else ""
        refusal = InputError(f"Cannot build {name.rpartition(':')[2]}{given}: {summary(error)}")
        raise (mark_as_users(refusal) if user_code.has_raised(error) else refusal) from error
    guesses = Guesses(
        policy.widest_action_range or WIDEST_RANGE, policy.action_scale, policy.images
    )
    with env:
        spaces = Spaces(env.observation_space, env.action_space, recipe.critic_only, guesses)
    if policy.widest_action_range is None:
        widest = wide_ranges.widest_real_range(recipe.make, spaces)
        guesses = dataclasses.replace(guesses, widest_action_range=widest)
        spaces = dataclasses.replace(spaces, guesses=guesses)
    base: Any = env.unwrapped
    if recipe.kind == "gymnasium":
        attributes = attribute_names(env)
    else:
        of_wrappers = (vars(layer) for layer in layers(env) if layer is not base)
        attributes = base.attribute_names().union(*of_wrappers)
    time_limit = _time_limit(recipe, env)
    return Task(
        **vars(recipe),
        name=name,
        spaces=spaces,
        time_limit=time_limit,
        longest_episode=time_limit or (base.max_cycles() if recipe.kind == "pettingzoo" else None),
        agents=len(base.agents) if recipe.kind == "pettingzoo" else 1,
        attributes=frozenset(attributes),
        cautions=tuple(cautions.about(env, spec, spaces)),
    )


def _with_its_kind(recipe: Recipe) -> tuple[Recipe, gymnasium.Env]:
    """And one environment from it. What a function makes shows only once it is called."""
    factory = recipe.factory()
    if factory is env_pool.build:
        recipe = dataclasses.replace(recipe, kind="envpool")
    elif _is_subclass(factory, MujocoTask):
        if recipe.action_mask == "info" and not recipe.wrappers:
            raise InputError("A MujocoTask has no action masks, unless a wrapper adds them.")
        recipe = dataclasses.replace(recipe, kind="robot")
    elif _is_subclass(factory, VectorEnv) or not _is_subclass(factory, gymnasium.Env):
        made = _called_once(recipe, factory)
        if isinstance(made, VectorEnv) or agents.is_pettingzoos(made):
            made.close()
            kind: Any = "vector" if isinstance(made, VectorEnv) else "pettingzoo"
            recipe = dataclasses.replace(recipe, kind=kind)
        elif "num_envs" not in _parameters(factory):  # A simulator may be slow to start.
            spec = dataclasses.replace(recipe.spec, entry_point=lambda **_: made)
            return recipe, dataclasses.replace(recipe, spec=spec).make()
        else:
            made.close()
    if recipe.kind in ("vector", "envpool"):
        _require_vectorizable(recipe, factory)
    return recipe, recipe.make()


def _called_once(recipe: Recipe, factory: Any) -> Any:
    parameters, arguments = _parameters(factory), recipe.spec.kwargs | recipe.arguments()
    for name in _READ_BY_GYMNASIUM_MAKE:
        if name not in parameters:
            arguments.pop(name, None)
    with recipe.building():
        return factory(**({"num_envs": 1} if "num_envs" in parameters else {}) | arguments)


def _require_vectorizable(recipe: Recipe, factory: Any) -> None:
    if "num_envs" not in _parameters(factory):
        raise InputError(
            "A function that returns a vector environment needs a parameter num_envs, "
            "because each worker builds its own share."
        )
    if "num_envs" in recipe.kwargs:
        raise InputError(
            "The run chooses num_envs. Set sampling.envs, and not env_kwargs.num_envs."
        )
    if recipe.action_mask == "info":
        raise InputError(
            "A vector environment's mask belongs in its observation: a Dict with a key action_mask."
        )
    if recipe.kind == "envpool" and recipe.wrappers:
        raise InputError(
            "EnvPool's tasks take options in env_kwargs, and no wrappers. To wrap one, write a "
            "function that takes num_envs and returns the wrapped pool."
        )


def _spec_and_module(name: str, kwargs: dict[str, Any]) -> tuple[EnvSpec, str]:
    module, _, env_id = name.rpartition(":")
    if name.startswith(env_pool.PREFIX):
        env_pool.require_known(env_id, kwargs)
        return EnvSpec("EnvPool", entry_point=_ENVPOOL, kwargs={"task_id": env_id}), ""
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


def _parameters(factory: Any) -> set[str]:
    try:
        return set(inspect.signature(factory).parameters)
    except ValueError:  # A compiled function may have no signature.
        return set()


def _is_subclass(factory: Any, base: type) -> bool:
    return isinstance(factory, type) and issubclass(factory, base)


def _time_limit(recipe: Recipe, env: gymnasium.Env) -> int | None:
    limits = [
        layer.spec.max_episode_steps
        for layer in layers(env)
        if isinstance(layer, gymnasium.wrappers.TimeLimit) and layer.spec
    ]
    if recipe.kind in ("envpool", "robot"):
        limits.append(vars(env.unwrapped)["max_episode_steps"])
    return min(filter(None, limits), default=None)


def _nearest(env_id: str) -> str:
    if env_id.startswith("ALE/"):
        return f" Atari games are envpool:{env_id.removeprefix('ALE/')}, or ale_py:{env_id}."
    versions = [known for known in gymnasium.registry if known.lower() == env_id.lower()] or [
        known for known, spec in gymnasium.registry.items() if spec.name.lower() == env_id.lower()
    ]
    if versions:
        return f" Did you mean '{versions[-1]}'?"
    return suggest(env_id, gymnasium.registry) or " Name your own as module:EnvId."
