"""Gymnasium's single environments. Its own MuJoCo tasks have a faster back end, in `batched/`."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from dist_pg.envs import mujoco_envs
from dist_pg.envs.batched import matching
from dist_pg.envs.batched.built_in_envs import BuiltInEnvs
from dist_pg.envs.kind import Backend, Kind, one_by_one
from dist_pg.envs.task import Recipe, Task
from dist_pg.errors import InputError


class GymnasiumKind(Kind):
    name = "gymnasium"

    def is_factory(self, factory: Any) -> bool:
        is_class = isinstance(factory, type)
        return (
            is_class and issubclass(factory, gymnasium.Env) and not issubclass(factory, VectorEnv)
        )

    def is_instance(self, made: Any) -> bool:
        """Whatever no other kind has taken. If it is no `Env`, Gymnasium says so."""
        return True

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        kwargs = {"disable_env_checker": True, **recipe.arguments(index), **more}
        return mujoco_envs.guarded(gymnasium.make(recipe.spec, **kwargs))

    def backend(self, task: Task, setting: str) -> Backend:
        why = (
            "sampling.backend asks for it" if setting == "gymnasium" else matching.difference(task)
        )
        return one_by_one(why) if why else Backend("mujoco.batch", BuiltInEnvs)

    def require_settable(self, task: Task, backend: Backend, attribute: str) -> None:
        super().require_settable(task, backend, attribute)
        if backend.envs is BuiltInEnvs and attribute.removeprefix("_") not in matching.LIVE_OPTIONS:
            raise InputError(
                f"The batched {task.name} cannot change '{attribute}'. "
                "Set sampling.backend: gymnasium."
            )
