"""EnvPool's tasks. It is seeded when it is built, and can reset chosen environments at once."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from dist_pg.envs.kind import Backend, Kind, Traits
from dist_pg.envs.kinds.vectorized import OneOfVector, VectorEnvs, VectorKind
from dist_pg.envs.protocol import Share, Step
from dist_pg.envs.task import Recipe, Task
from dist_pg.errors import InputError, suggest
from dist_pg.process.extras import require_extra

_PREFIX = "envpool:"
_BOOKKEEPING = "env_id", "players", "elapsed_step"
_SET_BY_THE_RUN = {"num_envs", "batch_size", "num_threads", "seed", "env_seed"}


class EnvPoolKind(VectorKind):
    name = "envpool"

    def spec_for(self, target: str, kwargs: dict[str, Any]) -> EnvSpec | None:
        if not target.startswith(_PREFIX):
            return None
        task_id = target.rpartition(":")[2]
        _require_known(task_id, kwargs)
        return EnvSpec("EnvPool", entry_point=f"{__name__}:build", kwargs={"task_id": task_id})

    def is_factory(self, factory: Any) -> bool:
        return factory is build

    def is_instance(self, made: Any) -> bool:
        """A pool that the user's own function has made is a vector environment like any other."""
        return False

    def require_usable(self, recipe: Recipe) -> None:
        super().require_usable(recipe)
        if recipe.wrappers:
            raise InputError(
                "EnvPool's tasks take options in env_kwargs, and no wrappers. To wrap one, write a "
                "function that takes num_envs and seed, and returns the wrapped pool."
            )

    def how_to_limit(self, recipe: Recipe) -> str:
        return Kind.how_to_limit(self, recipe)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneOfEnvPool(recipe, index, **more)

    def traits(self, env: Any) -> Traits:
        return Traits(set(), env.max_episode_steps)

    def backend(self, task: Task, setting: str) -> Backend:
        return Backend(self.name, EnvPoolEnvs)

    def require_settable(self, task: Task, backend: Backend, attribute: str) -> None:
        raise InputError("EnvPool's tasks cannot change once they are built.")


def build(task_id: str, *, num_envs: int, seed: int = 0, threads: int = 1, **kwargs: Any) -> Any:
    import envpool

    return envpool.make_gymnasium(
        task_id, num_envs=num_envs, num_threads=threads, seed=seed, **kwargs
    )


def _require_known(task_id: str, kwargs: dict[str, Any]) -> None:
    require_extra("envpool", "envpool")
    import envpool

    if task_id not in (known := envpool.list_all_envs()):
        raise InputError(f"EnvPool has no task '{task_id}'.{suggest(task_id, known)}")
    if taken := sorted(_SET_BY_THE_RUN & kwargs.keys()):
        raise InputError(
            f"env_kwargs cannot set EnvPool's {taken[0]}. "
            "Those follow sampling.envs, seed and cluster.cpus_per_worker."
        )


class EnvPoolEnvs(VectorEnvs):
    def __init__(self, task: Task, share: Share) -> None:
        super().__init__(task, share)
        self._mode = AutoresetMode.DISABLED  # `_begin_episodes` comes before its own.
        self._steps_left: np.ndarray | None = None  # of the episodes that are to be cut

    def step(self, action: Any, active: np.ndarray | None = None) -> Step:
        step = super().step(action, active)
        if self._steps_left is None:
            return step
        self._steps_left -= 1
        self._steps_left[step.terminated | step.truncated] = np.inf
        if (cut := self._steps_left == 0).any():
            lanes = np.flatnonzero(cut)
            finals = zip(lanes.tolist(), step.observation[lanes], strict=True)
            step.final_observations.update(finals)
            step.truncated[cut], self._steps_left[cut] = True, np.inf
            self._begin_episodes(cut, step.observation)
        if np.isinf(self._steps_left).all():
            self._steps_left = None
        return step

    def limit_episodes(self, lanes: np.ndarray, steps: np.ndarray) -> None:
        if self._steps_left is None:
            self._steps_left = np.full(self._count, np.inf)
        self._steps_left[lanes] = steps

    def _build(self, share: Share) -> VectorEnv:
        options = {"num_envs": self._count, "seed": self._seed, "threads": share.threads}
        return self._task.build(share.first_index, **options)

    def _add_infos(
        self, info: dict[Any, Any], counted: np.ndarray | None, ended: np.ndarray
    ) -> None:
        self.infos.add_stacked({key: info[key] for key in info if key not in _BOOKKEEPING}, counted)
        self.infos.add_endings(info, ended if counted is None else ended & counted)

    def _begin_episodes(self, ended: np.ndarray, observation: np.ndarray) -> None:
        """It answers with the rows of those that it has reset, and no others."""
        observation[ended] = self._rows.pack_batch(self._simulator.reset(mask=ended)[0])


class OneOfEnvPool(OneOfVector):
    def __init__(self, recipe: Recipe, index: int, **more: Any) -> None:
        super().__init__(recipe, recipe.build(index, num_envs=1, **more))
        self._build = lambda seed: recipe.build(index, num_envs=1, seed=seed, **more)
        pool: Any = self.env
        self.max_episode_steps = pool.config["max_episode_steps"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.close()
            self.env = self._simulator.env = self._build(seed)
        return super().reset()
