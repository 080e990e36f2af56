"""EnvPool's games for several players."""

import dataclasses
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dist_pg.envs.all_agents import AllAgents
from dist_pg.envs.kind import Backend, Traits
from dist_pg.envs.kinds import env_pool
from dist_pg.envs.kinds.many_agents import PettingZooKind
from dist_pg.envs.pooled_games import OneGame, PooledGames
from dist_pg.envs.task import Recipe, Task
from dist_pg.errors import InputError

_FOR_ONE_PLAYER = env_pool.EnvPoolKind()


class BoardGameKind(PettingZooKind):
    name = "envpool game"

    def spec_for(self, target: str, kwargs: dict[str, Any]) -> EnvSpec | None:
        if not (spec := _FOR_ONE_PLAYER.spec_for(target, kwargs)):
            return None
        import envpool

        if envpool.make_spec(spec.kwargs["task_id"]).config.max_num_players == 1:
            return None
        return dataclasses.replace(spec, entry_point=f"{__name__}:build")

    def is_factory(self, factory: Any) -> bool:
        return factory is build

    def is_instance(self, made: Any) -> bool:
        return False

    def require_usable(self, recipe: Recipe) -> None:
        if recipe.wrappers:
            raise InputError("EnvPool's games take options in env_kwargs, and no wrappers.")

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        game = OneGame(lambda seed: recipe.build(index, num_envs=1, seed=seed, **more))
        return AllAgents(recipe, game)

    def traits(self, env: Any) -> Traits:
        return Traits(set())

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend("envpool", PooledGames)

    def require_settable(self, task: Task, backend: Backend, attribute: str) -> None:
        _FOR_ONE_PLAYER.require_settable(task, backend, attribute)

    def _takes_turns(self, env: AllAgents) -> bool:
        return True


def build(task_id: str, **options: Any) -> Any:
    return env_pool.build(task_id, **options)
