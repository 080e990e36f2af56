"""Simulators with RSL-RL's `VecEnv` interface: Isaac Lab, mjlab, MuJoCo Playground and Genesis."""

from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs.kind import Backend, Traits
from dist_pg.envs.kinds.vectorized import OneOfVector, VectorEnvs, VectorKind
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.vec_env import VecEnvAsVector
from dist_pg.errors import InputError

# The names that those four give their groups.
ACTORS_GROUPS, CRITICS_GROUPS = {"actor", "policy", "state"}, {"critic", "privileged_state"}


class VecEnvKind(VectorKind):
    name, is_built_once = "rsl-rl", True

    def is_instance(self, made: Any) -> bool:
        return hasattr(made, "get_observations") and hasattr(made, "num_actions")

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneOfVector(recipe, _built(recipe, index, num_envs=1, **more))

    def critic_only(self, env: gymnasium.Env) -> tuple[str, ...]:
        groups = set(getattr(env.observation_space, "spaces", ()))
        if len(groups) < 2:
            return ()
        if len(groups & ACTORS_GROUPS) != 1 or groups - ACTORS_GROUPS - CRITICS_GROUPS:
            raise InputError(
                f"The observation has the groups {', '.join(sorted(groups))}. List those that the "
                "actor must not read in policy.critic_only, or set that to []."
            )
        return tuple(sorted(groups & CRITICS_GROUPS))

    def traits(self, env: Any) -> Traits:
        vector = env.env.unwrapped
        names = super().traits(env).attributes | {x for each in vector.owners for x in dir(each)}
        return Traits(names, vector.time_limit)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, VecEnvs)


class VecEnvs(VectorEnvs):
    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        vector: Any = self._simulator.env.unwrapped
        vector.limit_episodes(lanes, steps)

    def _build(self, share: Share) -> Any:
        return _built(self._task.seeded(self._seed), share.first_index, num_envs=self._count)


def _built(recipe: Recipe, index: int, **more: Any) -> Any:
    import torch

    torch.manual_seed(recipe.seed)  # The interface has no seed, and they all draw from torch's.
    with recipe.building():
        return recipe.wrap(VecEnvAsVector(recipe.call(index, **more)), gymnasium.wrappers.vector)
