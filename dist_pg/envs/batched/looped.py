"""The part of `mujoco.batch.Batch` that a `MujocoTask` is promised, as a loop in Python.

Each simulation has an `MjData`. They share one model, into which a simulation's own values are
written before each call, since a robot's meshes take tens of megabytes.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from dist_pg.envs.batched.watching import ModelWatch
from dist_pg.errors import suggest

_STATE = (
    "time",
    "qpos",
    "qvel",
    "act",
    "history",
    "qacc_warmstart",
    "ctrl",
    "qfrc_applied",
    "xfrc_applied",
    "eq_active",
    "mocap_pos",
    "mocap_quat",
    "userdata",
    "plugin_state",
)  # in the order of `mj_getState`
WHOLE_STATE = int(mujoco.mjtState.mjSTATE_INTEGRATION)
_OBJECTS = [
    "actuator",
    "body",
    "camera",
    "equality",
    "geom",
    "joint",
    "light",
    "material",
    "pair",
    "sensor",
    "site",
    "tendon",
]


class LoopedBatch:
    nthread, persistent, models = 1, True, None

    def __init__(
        self, model: mujoco.MjModel, nsim: int, nthread: int = 1, persistent: bool = True
    ) -> None:
        self.model, self.nsim, self._template = model, nsim, mujoco.MjData(model)
        start = np.empty(mujoco.mj_stateSize(model, WHOLE_STATE))
        mujoco.mj_getState(model, self._template, start, WHOLE_STATE)
        self.state = np.tile(start, (nsim, 1))
        self.status = np.zeros(nsim, np.int32)
        self.warning = np.zeros((nsim, len(self._template.warning), 2), np.int32)
        self._computed: dict[str, np.ndarray] = {}
        self._own_values: dict[str, np.ndarray] = {}
        self._simulations: _Simulations | None = None

    def __getattr__(self, name: str) -> Any:
        if name in _OBJECTS:
            return functools.partial(_Object, self, name)
        if name.startswith("_"):
            raise AttributeError(name)
        return self.bind(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STATE:
            self.bind(name)[...] = value
        else:
            super().__setattr__(name, value)

    def bind(self, name: str) -> np.ndarray:
        like: Any = getattr(self._template, name, None)
        if name in _STATE:
            first = sum(np.size(getattr(self._template, x)) for x in _STATE[: _STATE.index(name)])
            return self.state[:, first : first + np.size(like)].reshape(self.nsim, *np.shape(like))
        if not isinstance(like, np.ndarray):
            hint = suggest(name, dir(self._template))
            raise AttributeError(f"MjData has no array '{name}'.{hint}")
        if name not in self._computed:
            data = self._simulations.data if self._simulations else [self._template] * self.nsim
            self._computed[name] = np.stack([getattr(each, name) for each in data])
        view = self._computed[name].view()
        view.flags.writeable = False
        return view

    def expand(self, name: str) -> np.ndarray:
        if name not in self._own_values:
            value = np.asarray(functools.reduce(getattr, name.split("."), self._running.model))
            shared = self._running.watch.seen.get(name, value)
            self._own_values[name] = np.repeat(shared[None], self.nsim, axis=0)
        return self._own_values[name]

    def expanded(self, name: str) -> np.ndarray | None:
        return self._own_values.get(name)

    def set_const(self, ids: Any = None) -> None:
        watch = self._running.watch
        for index in self._indices(ids):
            mujoco.mj_setConst(self._model_of(index), self._template)
            for name in watch.changed():
                self.expand(name)[index] = watch.now[name]
                watch.seen[name][...] = watch.now[name]

    def step(self, ids: Any = None, nstep: int = 1) -> None:
        self._for_each(ids, lambda model, data: mujoco.mj_step(model, data, nstep))

    def forward(self, ids: Any = None) -> None:
        self._for_each(ids, mujoco.mj_forward)

    def reset(self, ids: Any = None, keyframe: int = -1) -> None:
        def start_anew(model: mujoco.MjModel, data: mujoco.MjData) -> None:
            mujoco.mj_resetDataKeyframe(model, data, keyframe)
            mujoco.mj_forward(model, data)

        self._for_each(ids, start_anew)

    def get_data(self, sim: int, data: mujoco.MjData | None = None) -> mujoco.MjData:
        model, data = self._running.model, data or mujoco.MjData(self.model)
        mujoco.mj_copyData(data, model, self._running.data[sim])
        mujoco.mj_setState(model, data, self.state[sim], WHOLE_STATE)
        return data

    def get_model(self, sim: int, model: mujoco.MjModel | None = None) -> mujoco.MjModel:
        own = self._model_of(sim)
        if model is None:
            return copy.copy(own)
        for name in self._own_values.keys() & self._running.watch.now.keys():
            *path, field = name.split(".")
            value = self._own_values[name][sim]
            setattr(functools.reduce(getattr, path, model), field, value)
        return self._with_gravcomp_counted(model)

    @property
    def _running(self) -> "_Simulations":
        """Built at first use: a batch may serve only to hold arrays."""
        if self._simulations is None:
            self._simulations = _Simulations(self.model, self.nsim)
        return self._simulations

    def _indices(self, ids: Any) -> list[int]:
        return np.arange(self.nsim)[slice(None) if ids is None else list(ids)].tolist()

    def _model_of(self, index: int) -> mujoco.MjModel:
        running = self._running
        for name, rows in self._own_values.items():
            if rows.size:
                running.watch.write(name, rows[index, ...])
        return self._with_gravcomp_counted(running.model)

    def _with_gravcomp_counted(self, model: mujoco.MjModel) -> mujoco.MjModel:
        """Whether any body has it is a constant that no array holds."""
        if "body_gravcomp" in self._own_values:
            mujoco.mj_setConst(model, self._template)
        return model

    def _for_each(self, ids: Any, call: Callable[[mujoco.MjModel, mujoco.MjData], None]) -> None:
        for index in self._indices(ids):
            model, data, state = self._model_of(index), self._running.data[index], self.state[index]
            mujoco.mj_setState(model, data, state, WHOLE_STATE)
            call(model, data)
            mujoco.mj_getState(model, data, state, WHOLE_STATE)
            self.warning[index, :, 1] = data.warning.number
            for name, rows in self._computed.items():
                rows[index] = getattr(data, name)


class _Simulations:
    def __init__(self, model: mujoco.MjModel, count: int) -> None:
        self.model = copy.copy(model)
        self.watch = ModelWatch(self.model)
        self.data = [mujoco.MjData(self.model) for _ in range(count)]


class _Object:
    """`batch.body("pole").xpos` is to the batch's rows what `data.body("pole").xpos` is to one."""

    def __init__(self, batch: LoopedBatch, kind: str, key: int | str) -> None:
        in_model = getattr(batch.model, kind)(key)
        vars(self).update(id=in_model.id, name=in_model.name, _batch=batch, _kind=kind)

    def __getattr__(self, attribute: str) -> Any:
        batch = self._batch
        for holder, rows_of in (batch._template, batch.bind), (batch.model, batch.expand):
            own = getattr(holder, self._kind)(self.id) if hasattr(holder, self._kind) else None
            if isinstance(part := getattr(own, attribute, None), np.ndarray):
                name, first = _place_of(part, holder)
                rows = rows_of(name).reshape(batch.nsim, -1)
                return rows[:, first : first + part.size].reshape(batch.nsim, *part.shape)
        raise AttributeError(f"A {self._kind} has no array '{attribute}'.")

    def __setattr__(self, attribute: str, value: Any) -> None:
        getattr(self, attribute)[...] = value


def _place_of(part: np.ndarray, holder: Any) -> tuple[str, int]:
    """The field that `part` is a view of, and the entry at which it begins."""
    for name, field in _arrays_of(holder).items():
        if 0 <= (offset := part.ctypes.data - field.ctypes.data) < field.nbytes:
            return name, offset // field.itemsize
    raise AttributeError("Only whole fields of MjData and MjModel have a row for each simulation.")


@functools.lru_cache(maxsize=8)
def _arrays_of(holder: Any) -> dict[str, np.ndarray]:
    fields = {name: getattr(holder, name) for name in dir(holder) if not name.startswith("_")}
    return {name: each for name, each in fields.items() if isinstance(each, np.ndarray)}
