"""Batched physics whose `cfrc_ext` has the contact forces that Gymnasium's tasks read.

Those are what RK4's last stage leaves behind. A force sensor reports the first stage's, and
MuJoCo's own `Batch` would have to keep and copy a whole `MjData` for each simulation. Here a
thread's simulations take turns in one, which stays in the cache.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import mujoco

from dist_pg.envs.batched.looped import WHOLE_STATE, LoopedBatch

Call = Callable[[mujoco.MjModel, mujoco.MjData], None]


class BatchWithForces(LoopedBatch):
    def __init__(self, model: mujoco.MjModel, nsim: int, nthread: int, persistent: bool) -> None:
        super().__init__(model, nsim)
        self._start = self.state[0].copy()
        self._data = [mujoco.MjData(model) for _ in range(nsim if persistent else nthread)]
        self._map: Any = ThreadPoolExecutor(nthread).map if nthread > 1 else map
        self.nthread, self.persistent = nthread, persistent

    def step(self, ids: Any = None, nstep: int = 1) -> None:
        def with_forces(model: mujoco.MjModel, data: mujoco.MjData) -> None:
            mujoco.mj_step(model, data, nstep)
            mujoco.mj_rnePostConstraint(model, data)

        self._for_each(ids, with_forces)

    def reset(self, ids: Any = None, keyframe: int = -1, stage: int = 0) -> None:
        """To the model's defaults. What follows from them waits for `forward`."""
        for index in self._indices(ids):
            self.state[index], self.warning[index] = self._start, 0
            if self.persistent:
                mujoco.mj_resetData(self.model, self._data[index])

    def _for_each(self, ids: Any, call: Call) -> None:
        turns: list[list[int]] = [[] for _ in self._data]
        for index in self._indices(ids):
            turns[index % len(turns)].append(index)
        list(self._map(partial(self._in_turn, call), self._data, turns))

    def _in_turn(self, call: Call, data: mujoco.MjData, indices: list[int]) -> None:
        model, counts, warnings = self.model, self.warning[:, :, 1], data.warning.number
        copies = [(rows, getattr(data, name)) for name, rows in self._computed.items()]
        copies.append((counts, warnings))
        for index in indices:
            state, warnings[:] = self.state[index], counts[index]
            mujoco.mj_setState(model, data, state, WHOLE_STATE)
            call(model, data)
            mujoco.mj_getState(model, data, state, WHOLE_STATE)
            for rows, field in copies:
                rows[index] = field
