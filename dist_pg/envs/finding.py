"""From a target's name to a `Task`: what it names, what kind of simulator that is, its spaces."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dist_pg.config import AgentsConfig, PolicyConfig
from dist_pg.config.fields import AUTO
from dist_pg.envs import cautions, foreign, masks, running_statistics, trials, wide_ranges
from dist_pg.envs.kind import Kind
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import LIMIT_KEY, Recipe, Task
from dist_pg.envs.wrapping import Wrappers, chains, time_limits
from dist_pg.errors import InputError, mark_as_users, suggest, summary
from dist_pg.process import caller_state, secret_values, user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.guesses import WIDEST_RANGE, Guesses

_PLAIN = KINDS["gymnasium"]
_READ_BY_GYMNASIUM_MAKE = LIMIT_KEY, "disable_env_checker"


def find(
    name: str,
    kwargs: dict[str, Any],
    folders: Sequence[str] = (),
    wrappers: Wrappers = (),
    action_mask: str = "auto",
    *,
    policy: PolicyConfig | None = None,
    agents: AgentsConfig | None = None,
    secrets: Sequence[str] = (),
    supplied: Sequence[str] | None = None,
    raw_values: bool = True,
    finds_critic_only: bool = True,
    elsewhere: Callable[[Recipe, Callable[[], Task]], Task] = lambda _, work: work(),
) -> Task:
    """Look `name` up and build it once, so that a wrong id or argument fails at once.

    `secrets` names the variables that it needs wherever it is built. `supplied` and `raw_values`
    are the settings `env_supplied` and `raw_values`. `elsewhere` does the building, which is all
    in the function that it gets, in whatever process suits the recipe.
    """
    policy, agents = policy or PolicyConfig(), agents or AgentsConfig()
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
        secrets={name: secret_values.read(name) for name in secrets},
        given_policies=agents.policies,
        frozen=tuple(agents.frozen),
    )
    options = policy, supplied, raw_values, finds_critic_only and not policy.critic_only
    return elsewhere(recipe, functools.partial(_examined, name, recipe, *options))


def _examined(
    name: str,
    recipe: Recipe,
    policy: PolicyConfig,
    supplied: Sequence[str] | None,
    raw_values: bool,
    finds_critic_only: bool,
) -> Task:
    spec, kwargs, action_mask = recipe.spec, recipe.kwargs, recipe.action_mask
    try:
        recipe, env = _with_its_kind(_with_supplied(recipe, supplied))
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
    with caller_state.preserved(), env:
        recipe = dataclasses.replace(recipe, mask_source=masks.source_of(env, action_mask))
    if finds_critic_only:
        recipe = dataclasses.replace(recipe, critic_only=kind.critic_only(env))
    within = list(chains(env, builds_remote=True))
    normalizers = running_statistics.known_in(within)
    if raw_values:
        running_statistics.require_raw_values_do(within)
        recipe = dataclasses.replace(recipe, bypassed=normalizers)
    if recipe.mask_source in ("info", "method"):
        with recipe.make() as env:
            pass
    spaces = Spaces(env.observation_space, env.action_space, recipe.critic_only, guesses)
    if action_mask != "none" and spaces.mask is None and spaces.actions.choices:
        masks.require_not_hidden(within)
    if supplied is None or "seed" in supplied:
        kind.require_own_seeds(recipe, env)
    if (recipe.given_policies or recipe.frozen) and not kind.has_many_agents:
        raise InputError(f"agents.policies and agents.frozen need many agents, and {name} has one.")
    if policy.widest_action_range is None:
        widest = wide_ranges.widest_real_range(recipe.make, spaces, kind.has_many_agents)
        guesses = dataclasses.replace(guesses, widest_action_range=widest)
        spaces = dataclasses.replace(spaces, guesses=guesses)
    said = tuple(cautions.about(spec, spaces, () if raw_values else normalizers))
    task = _as_task(name, kind.after_trial(recipe, env, spaces), env, spaces, said)
    if raw_values and (suspects := running_statistics.suspected(within)):
        trials.require_no_own_statistics(task, suspects)
    return task


def _as_task(
    name: str, recipe: Recipe, env: gymnasium.Env, spaces: Spaces, said: tuple[str, ...]
) -> Task:
    kind = KINDS[recipe.kind]
    traits = kind.traits(env)
    limits = [traits.time_limit, recipe.imposed_limit, *time_limits(env)]
    time_limit = min(filter(None, limits), default=None)
    return Task(
        **vars(recipe),
        name=name,
        spaces=spaces,
        time_limit=time_limit,
        longest_episode=min(filter(None, [time_limit, traits.longest_episode]), default=None),
        how_to_limit=kind.how_to_limit(recipe),
        has_many_agents=kind.has_many_agents,
        attributes=frozenset(traits.attributes),
        cautions=said,
    )


def _with_supplied(recipe: Recipe, named: Sequence[str] | None) -> Recipe:
    given = recipe.spec.kwargs | recipe.kwargs
    asked = {name for name in ("index", "seed") if str(given.get(name)) == AUTO}
    left = {"index", "seed"} if named is None else set(named)
    left = {name for name in left - given.keys() if recipe.takes(name)}
    if named is None and "index" in left and not recipe.needs("index"):
        raise InputError(
            "The environment has a parameter index with a default, which may be its own or ask for "
            "a number. Set env_kwargs.index to a value to keep that, or to auto to number them."
        )
    return dataclasses.replace(recipe, supplied=frozenset(asked | left))


def _with_its_kind(recipe: Recipe) -> tuple[Recipe, gymnasium.Env]:
    """And one environment from it. What a function makes shows only once it is called."""
    factory, needs_num_envs = recipe.factory(), recipe.needs("num_envs")
    needs_num_envs &= "num_envs" not in recipe.spec.kwargs | recipe.kwargs
    kind: Kind | None = next((each for each in KINDS.values() if each.is_factory(factory)), None)
    if kind is None or (kind is _PLAIN and recipe.takes("num_envs")):
        made = _called_once(recipe, factory)
        kind = next(each for each in KINDS.values() if each.is_instance(made))
        with ExitStack() as stack:
            stack.callback(getattr(made, "close", lambda: None))
            if kind is _PLAIN:
                foreign.require_single(made, needs_num_envs=needs_num_envs)
            if kind is _PLAIN and not recipe.takes("num_envs"):  # A simulator may be slow to start.
                stack.pop_all()
                return recipe, _around(made, recipe)
            if kind.is_built_once:
                recipe = _of_kind(kind, recipe)
                stack.pop_all()
                return recipe, _around(made, recipe)
    recipe = _of_kind(kind, recipe)
    try:
        return recipe, recipe.make()
    except TypeError:  # Only a call tells what a function with **kwargs takes.
        if kind is _PLAIN or LIMIT_KEY not in recipe.kwargs or recipe.takes(LIMIT_KEY):
            raise
    if not (isinstance(limit := recipe.kwargs[LIMIT_KEY], int) and limit > 0):
        raise InputError(f"env_kwargs.{LIMIT_KEY} should be a whole number above 0.")
    recipe = dataclasses.replace(recipe, imposed_limit=limit)
    kind.require_usable(recipe)
    return recipe, recipe.make()


def _of_kind(kind: Kind, recipe: Recipe) -> Recipe:
    recipe = dataclasses.replace(recipe, kind=kind.name, make_one=kind.finished_one)
    kind.require_usable(recipe)
    return recipe


def _around(made: Any, recipe: Recipe) -> gymnasium.Env:
    spec = dataclasses.replace(recipe.spec, entry_point=lambda **_: made)
    return dataclasses.replace(recipe, spec=spec).make()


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
    factory = module and user_code.attribute_at(user_code.load(module), env_id)
    if not callable(factory):
        raise InputError(f"Unknown environment '{env_id}'.{_nearest(env_id)}")
    # Gymnasium takes an entry point's name only for what lies at the top of its module.
    return EnvSpec(env_id, entry_point=factory if "." in env_id else name), module


def _nearest(env_id: str) -> str:
    if env_id.startswith("ALE/"):
        return f" Atari games are envpool:{env_id.removeprefix('ALE/')}, or ale_py:{env_id}."
    versions = [known for known in gymnasium.registry if known.lower() == env_id.lower()] or [
        known for known, spec in gymnasium.registry.items() if spec.name.lower() == env_id.lower()
    ]
    if versions:
        return f" Did you mean '{versions[-1]}'?"
    return suggest(env_id, gymnasium.registry) or " Name your own as module:EnvId."
