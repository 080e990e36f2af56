"""Gymnasium's MuJoCo tasks on batched physics, with the model and arguments that they have."""

import inspect
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from dist_pg.envs import instability
from dist_pg.envs.batched import BY_ENTRY_POINT
from dist_pg.envs.batched.built_in_task import Outcome
from dist_pg.envs.batched.contacts import with_listed_pairs
from dist_pg.envs.batched.engine import Batch
from dist_pg.envs.batched.forces import BatchWithForces
from dist_pg.envs.batched.stepping import BatchedEnvs
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Task


class BuiltInEnvs(BatchedEnvs):
    """From the same seeds and actions, gives the same steps as `GymnasiumEnvs`."""

    task: Any  # a `BuiltInTask`, whose observation is a list and whose outcome is an `Outcome`

    def __init__(self, task: Task, share: Share) -> None:
        with task.make() as env:
            original: Any = env.unwrapped
        super().__init__(share, frame_skip=original.frame_skip, time_limit=task.time_limit)
        self._threads = share.threads
        self._task_class, self._model = BY_ENTRY_POINT[task.spec.entry_point], original.model
        if self._task_class.lists_contact_pairs:
            self._model = with_listed_pairs(original.fullpath, self._model)
        if self._model.ntree == 1:  # It is one island, so the search for them changes nothing.
            self._model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
        given = _default_options(original) | task.spec.kwargs | task.kwargs
        # The environment's own attributes come first, since a wrapper may have changed them.
        options = {name: getattr(original, f"_{name}", value) for name, value in given.items()}
        self._options = SimpleNamespace(**options | {"frame_skip": original.frame_skip})
        self._allocate(len(share.seeds))

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Gymnasium's tasks keep each argument under its name with a leading underscore."""
        for name, value in attributes.items():
            setattr(self._options, name.removeprefix("_"), value)

    def resize(self, kept: int, added: Share) -> np.ndarray:
        """A `Batch` has a fixed size, so the kept simulations move into a new one."""
        physics, forces, earnings = self._physics, self.task.contact_forces, self._earnings
        steps, last_step = self._steps, self._last_step
        self._generators[kept:] = [np.random.default_rng(seed) for seed in added.seeds]
        self._allocate(kept + len(added.seeds))
        self._physics.state[:kept] = physics.state[:kept]
        self._physics.forward(self._all[:kept])
        self.task.contact_forces[:kept] = forces[:kept]
        self._steps[:kept], self._last_step[:kept] = steps[:kept], last_step[:kept]
        self._earnings.recent += earnings.recent  # A new one's episode is shorter than these.
        self._earnings.lowest[:kept] = earnings.lowest[:kept]
        self.restart(self._all[kept:])
        self._observation = np.concatenate([self._observation[:kept], self.observe()[kept:]])
        return self._observation[kept:]

    def observe(self, dtype: type = np.float32) -> np.ndarray:
        return np.concatenate(self.task.observed(), axis=1, dtype=dtype)

    def _outcome(self, action: Any) -> Outcome:
        return self.task.outcome(action)

    def _unstable(self) -> np.ndarray | None:
        return instability.diverged(self._physics.warning[:, :, 1], self.task.qvel)

    def _allocate(self, count: int) -> None:
        engine: Any = BatchWithForces if self._task_class.reads_contact_forces else Batch
        # Only a persistent batch keeps what a plugin remembers, and which bodies are asleep.
        # It is harder on the cache.
        persistent = bool(self._model.nplugin or self._model.opt.enableflags)
        physics = engine(self._model, count, nthread=self._threads, persistent=persistent)
        self._forces = physics.bind("cfrc_ext") if engine is BatchWithForces else None
        self._adopt(self._task_class(physics, self._options))

    def _reset_physics(self, ids: np.ndarray) -> None:
        self._physics.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for index in ids.tolist():
            self.task.start(index, self._generators[index])
        if self.task.reads_derived_fields:
            self._physics.forward(ids)
            self.task.contact_forces[ids] = 0

    def _step_physics(self, moving: np.ndarray | None) -> None:
        super()._step_physics(moving)
        if self._forces is not None:
            lanes = slice(None) if moving is None else moving
            self.task.contact_forces[lanes] = self._forces[lanes]


def _default_options(original: object) -> dict[str, Any]:
    parameters = inspect.signature(type(original)).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
