"""The `Batch` that a user's task gets: it does what a loop over `mj_step` on its model would do.

A plain `Batch` runs on a copy of the model, and some of its fields are never computed. This one
only holds the arrays that the task sees. The work is done by an engine, a second `Batch`, which is
brought up to date before each call, and replaced where it cannot be. The task's views outlive that.
"""

import copy
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from dist_pg.envs import instability
from dist_pg.envs.batched.engine import Batch
from dist_pg.envs.batched.parameters import Parameters
from dist_pg.errors import InputError


def _energy(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    if not model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_ENERGY:
        mujoco.mj_energyPos(model, data)
        mujoco.mj_energyVel(model, data)


# What `mj_step` leaves out. `mj_inverse` is last, since it overwrites what the others read.
_AFTERWARDS: dict[Callable[[mujoco.MjModel, mujoco.MjData], None], tuple[str, ...]] = {
    mujoco.mj_rnePostConstraint: ("cacc", "cfrc_ext", "cfrc_int"),
    mujoco.mj_subtreeVel: ("subtree_angmom", "subtree_linvel"),
    _energy: ("energy",),
    mujoco.mj_inverse: ("qfrc_inverse",),
}
_COMPUTED_AFTERWARDS = {name for names in _AFTERWARDS.values() for name in names}
_Chosen = slice | np.ndarray


class Physics(Batch):
    def __init__(self, model: mujoco.MjModel, count: int, threads: int) -> None:
        flags, model.opt.enableflags = model.opt.enableflags, 0  # Sleep would need MjData here too.
        super().__init__(model, count, nthread=1)
        model.opt.enableflags = flags
        self.parameters = Parameters(model, count)
        self.unstable = np.zeros(count, bool)  # Each stays as it last was, until it is reset.
        self._threads, self._all = threads, np.arange(count)
        self._outputs: dict[str, np.ndarray] = {}
        self._views: dict[str, np.ndarray] = {}
        self._current: Batch | None = None
        self._scratch: tuple[mujoco.MjModel, mujoco.MjData] | None = None

    @property
    def nthread(self) -> int:
        return self._engine.nthread

    @property
    def persistent(self) -> bool:
        return True

    def bind(self, name: str) -> np.ndarray:
        if name not in self._views:
            view = super().bind(name)
            if not view.flags.writeable:  # It is computed, and no part of the state.
                self._add_output(name, view.copy())
                view = self._outputs[name].view()
                view.flags.writeable = False
            self._views[name] = view
        return self._views[name]

    def expand(self, name: str) -> np.ndarray:
        if not self.parameters.has(name):
            if np.size(getattr(self.model, name, ())):
                raise InputError(f"MuJoCo derives the model's {name}, and it cannot be edited.")
            return super().expand(name)  # It is empty, or this names the mistake.
        self.parameters.take_edits()
        is_new = name not in self.parameters.rows.now
        rows = self.parameters.field(name)
        if is_new and self._current:
            self._fetch_constant(self._current, name, slice(None))
        return rows

    def expanded(self, name: str) -> np.ndarray | None:
        """Rows even for a shared field, so that a view of them follows later changes."""
        return self.expand(name) if self.parameters.has(name) else super().expanded(name)

    def set_const(self, ids: Any = None) -> None:
        """Every call begins with it, where it is needed."""
        self._updated(ids)

    def set_models(self, models: Any) -> None:
        super().set_models(models)
        self._engine.set_models(self.models)

    def step(self, ids: Any = None, *args: Any, **kwargs: Any) -> None:
        self._run(Batch.step, ids, *args, **kwargs)

    def forward(self, ids: Any = None, *args: Any, **kwargs: Any) -> None:
        self._run(Batch.forward, ids, *args, **kwargs)

    def reset(self, ids: Any = None, *args: Any, **kwargs: Any) -> None:
        self.unstable[self._chosen(ids)] = False
        self._run(Batch.reset, ids, *args, **kwargs)

    def rollout(self, *args: Any, ids: Any = None, **kwargs: Any) -> Any:
        def roll_out(engine: Batch, ids: Any) -> Any:
            return engine.rollout(*args, ids=ids, **kwargs)

        return self._run(roll_out, ids)

    def jac(self, *args: Any, **kwargs: Any) -> Any:
        return self._updated(None).jac(*args, **kwargs)

    def ray(self, *args: Any, **kwargs: Any) -> Any:
        return self._updated(None).ray(*args, **kwargs)

    def get_data(self, sim: int, data: mujoco.MjData | None = None) -> mujoco.MjData:
        self._engine.state[sim] = self.state[sim]
        return self._engine.get_data(sim, data)

    def get_model(self, sim: int, model: mujoco.MjModel | None = None) -> mujoco.MjModel:
        return self._copy_model(self._updated([sim]), sim, model or copy.copy(self.model))

    def error(self, sim: int) -> str:
        return self._engine.error(sim)

    def reload(self) -> None:
        """The next call starts from the whole model as it is then."""
        self._current = self._scratch = None

    @property
    def _engine(self) -> Batch:
        if self._current is None:
            self.parameters.take_edits()
            if self.parameters.rows.now or self.parameters.has_new_assets:
                _set_constants(self.model)
                self.parameters.take_edits()
            self.parameters.has_new_assets = False
            # Only a persistent one can give a field that is first asked for after the step.
            engine = self._current = Batch(self.model, self.nsim, self._threads, persistent=True)
            self.status, self.warning = engine.status, engine.warning
            self._engine_qvel, self._gravcomp = engine.bind("qvel"), self.model.body_gravcomp.copy()
            if self.models is not None:
                engine.set_models(self.models)
            self.parameters.forget_what_was_seen()
            self._updated(None).forward()
        return self._current

    def _run(self, call: Callable[..., Any], ids: Any, *args: Any, **kwargs: Any) -> Any:
        engine, chosen = self._updated(ids), self._chosen(ids)
        result = call(engine, ids, *args, **kwargs)
        warnings, qvel = engine.warning[chosen, :, 1], self._engine_qvel[chosen]
        if (diverged := instability.diverged(warnings, qvel)) is not None:
            self.unstable[chosen] |= diverged
        if np.count_nonzero(self.unstable):
            chosen = self._all[chosen][~self.unstable[chosen]]
        self.state[chosen] = engine.state[chosen]
        self._fetch(engine, self._outputs, chosen)
        return result

    def _updated(self, ids: Any) -> Batch:
        """The engine, with all that the task has written for these simulations."""
        self.parameters.take_edits()
        if self.parameters.has_new_assets:
            self.reload()
        engine, chosen = self._engine, self._chosen(ids)
        if changed := self.parameters.rows.changed():
            self._send_parameters(engine, changed, self._all[chosen])
        engine.state[chosen] = self.state[chosen]
        return engine

    def _send_parameters(self, engine: Batch, names: list[str], ids: np.ndarray) -> None:
        rows, is_edited = self.parameters.rows, np.zeros(len(ids), bool)
        for name in names:
            values = rows.now[name][ids]
            if name in ("body_mass", "body_inertia") and not (values >= 0).all():
                raise InputError(f"The task has made the model's {name} negative or NaN.")
            is_edited |= (values != rows.seen[name][ids]).any(tuple(range(1, values.ndim)))
            engine.expand(name)[ids] = rows.seen[name][ids] = values
        if is_edited.any():
            try:
                engine.set_const(ids[is_edited])
            except (RuntimeError, mujoco.FatalError) as error:
                raise _refused(str(error)) from None
            for name in rows.now:
                self._fetch_constant(engine, name, ids[is_edited])

    def _fetch_constant(self, engine: Batch, name: str, chosen: _Chosen) -> None:
        if (values := engine.expanded(name)) is not None:
            rows = self.parameters.rows
            rows.now[name][chosen] = rows.seen[name][chosen] = values[chosen]

    def _add_output(self, name: str, array: np.ndarray) -> None:
        self._fetch(self._engine, {name: array}, slice(None))
        self._outputs[name] = array

    def _fetch(self, engine: Batch, outputs: dict[str, np.ndarray], chosen: _Chosen) -> None:
        for name, array in outputs.items():
            array[chosen] = engine.bind(name)[chosen]
        if _COMPUTED_AFTERWARDS.isdisjoint(outputs):
            return
        wanted = {call: outputs.keys() & names for call, names in _AFTERWARDS.items()}
        calls = [(call, names) for call, names in wanted.items() if names]
        model, data = self._scratch = self._scratch or (copy.copy(self.model), engine.get_data(0))
        for index in self._all[chosen].tolist():
            self._copy_model(engine, index, model)
            engine.get_data(index, data)
            for call, names in calls:
                call(model, data)
                for name in names:
                    outputs[name][index] = getattr(data, name)

    def _copy_model(self, engine: Batch, sim: int, model: mujoco.MjModel) -> mujoco.MjModel:
        try:
            return engine.get_model(sim, model)
        except mujoco.FatalError:
            # The number of bodies with gravity compensation counts as a size that has to match.
            model.body_gravcomp = self._gravcomp
            _set_constants(model)
            return engine.get_model(sim, model)

    def _chosen(self, ids: Any) -> _Chosen:
        return slice(None) if ids is None else self._all[np.asarray(ids) if len(ids) else []]


def _set_constants(model: mujoco.MjModel) -> None:
    try:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    except mujoco.FatalError as error:
        raise _refused(str(error)) from None


def _refused(reason: str) -> InputError:
    return InputError(f"MuJoCo does not allow the task's edit of the model: {reason}")
