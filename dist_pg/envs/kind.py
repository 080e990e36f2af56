"""All that dist_pg needs to know of a kind of simulator. The kinds are in `kinds/`."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dist_pg.envs import masks, mujoco_envs
from dist_pg.envs.agent_lanes import AgentEnvs
from dist_pg.envs.one_by_one import GymnasiumEnvs
from dist_pg.envs.protocol import Envs
from dist_pg.envs.task import LIMIT_KEY, Recipe, Task
from dist_pg.envs.wrapping import attribute_names, chains
from dist_pg.errors import InputError, suggest
from dist_pg.spaces import Spaces


class Backend(NamedTuple):
    """How a worker steps its share of the environments."""

    name: str
    envs: type[Envs] | type[AgentEnvs]
    why: str = ""  # it is not the kind's fastest


class Traits(NamedTuple):
    attributes: set[str]  # those that `run.set_env` may set
    time_limit: int | None = None  # at which the simulator itself cuts an episode
    longest_episode: int | None = None  # where that is known, and is no time limit


def one_by_one(why: str = "") -> Backend:
    return Backend("gymnasium", GymnasiumEnvs, why)


class Kind(ABC):
    """The least that a kind needs is a `name`, one of the three methods that recognize it, and
    `one`. Training, evaluation and datasets then work; `backend` can make them faster.

    class TickerKind(Kind):
        name = "ticker"

        def is_instance(self, made):
            return hasattr(made, "tick")

        def one(self, recipe, index, **more):
            return AsGymnasium(recipe.call(index))  # a `gymnasium.Env` of your own around it
    """

    name: ClassVar[str]
    # `one` has applied the user's wrappers itself, through `recipe.build`, and also the recipe's
    # `mask_source` and `imposed_limit`.
    wraps_the_simulator: ClassVar = False
    # `one` takes and gives a dict by agent, and keeps each one's return in `returns`.
    has_many_agents: ClassVar = False
    # A process may have only one in its life, so nothing builds a second to try it or to resize.
    is_built_once: ClassVar = False

    def spec_for(self, target: str, kwargs: dict[str, Any]) -> EnvSpec | None:
        """For a kind whose targets have a prefix of their own, as `envpool:` is."""
        return None

    def is_factory(self, factory: Any) -> bool:
        """Whether the target's class or function is known to be of this kind without a call."""
        return False

    def is_instance(self, made: Any) -> bool:
        """Otherwise it is called once, with `num_envs=1` if it takes that, and has made this."""
        return False

    def require_usable(self, recipe: Recipe) -> None:  # noqa: B027
        """Raise `InputError` for settings that this kind cannot honour."""

    def require_own_seeds(self, recipe: Recipe, env: gymnasium.Env) -> None:  # noqa: B027
        """Raise `InputError` if no seed of the run's can reach it. `env` is as for `traits`."""

    def how_to_limit(self, recipe: Recipe) -> str:
        """`finished_one` cuts the episodes of a simulator that does not take this itself."""
        return f"Set env_kwargs.{LIMIT_KEY}"

    def critic_only(self, env: gymnasium.Env) -> tuple[str, ...]:
        """The observation's keys that the actor must not read, unless the user lists them."""
        return ()

    def after_trial(self, recipe: Recipe, env: gymnasium.Env, spaces: Spaces) -> Recipe:
        """With what only playing the simulator can tell. `env` is as for `traits`."""
        return recipe

    @abstractmethod
    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        """One environment with Gymnasium's interface, around `recipe.call(index)`.

        Its seed arrives with the first `reset`, and `recipe.call` gives it to a function with a
        parameter `seed`. `run.set_env` calls its `set_wrapper_attr`, so pass on those that are
        the simulator's. Videos need `render`, and "rgb_array" in `metadata["render_modes"]`; for
        one, `more` has `render_mode`.
        """

    def traits(self, env: gymnasium.Env) -> Traits:
        """`env` is from `one`, in the user's wrappers, and has been closed."""
        return Traits(attribute_names(env))

    def backend(self, task: Task, setting: str) -> Backend:
        """`setting` is `sampling.backend`. A back end of its own follows `protocol.Envs`."""
        return one_by_one()

    def require_trainable(self, task: Task) -> None:
        """Raise `InputError` for a task on which no new run should begin."""
        actions = task.spaces.actions
        if (actions.low == actions.high).any():
            with task.make() as env:
                pass
            for chain in chains(env, builds_remote=True):
                mujoco_envs.require_control_ranges(chain[-1])

    def require_settable(self, task: Task, backend: Backend, attribute: str) -> None:
        """A misspelt name would otherwise become a new attribute that nothing reads."""
        if attribute not in task.attributes:
            hint = suggest(attribute, task.attributes) or " Give it a first value in __init__."
            raise InputError(f"{task.name} has no attribute '{attribute}'.{hint}")

    def finished_one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        env = self.one(recipe, index, **more)
        if not self.wraps_the_simulator:
            if recipe.imposed_limit:
                env = gymnasium.wrappers.TimeLimit(env, recipe.imposed_limit)
            env = recipe.wrap(env, gymnasium.wrappers)
            if recipe.mask_source in ("info", "method"):
                env = masks.Masked(env, recipe.mask_source)
        for name, value in copy.deepcopy(recipe.changed_attributes).items():
            env.set_wrapper_attr(name, value)
        return env
