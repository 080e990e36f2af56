"""Each simulation's own values of the model's fields.

They have three sources: edits of the one `MjModel`, writes to a simulation's row, and random
factors. A field has rows only once one of these has touched it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from dist_pg.envs.batched.watching import ModelWatch, Watch
from dist_pg.errors import InputError

_ASSETS = "hfield_", "mesh_"


class SharedAssetError(InputError):
    """A simulation wants its own terrain or mesh, of which a batch has only one."""


class Parameters:
    def __init__(self, model: mujoco.MjModel, count: int) -> None:
        self.rows = Watch()
        self.has_new_assets = False
        self._model, self._count = ModelWatch(model), count
        self._editor: int | None = None
        self._own: dict[str, np.ndarray] = {}  # what the model shows each simulation as it edits
        self._scaled: dict[str, _Scaled] = {}

    def field(self, name: str) -> np.ndarray:
        """`[count, ...]`, live."""
        if name not in self.rows.now:
            self.rows.add(name, self._repeated(name))
        return self.rows.now[name]

    def has(self, name: str) -> bool:
        return name in self._model.now and not name.startswith(_ASSETS)

    def take_edits(self) -> None:
        """Pass on what has been written to the model."""
        for name in self._model.changed():
            if not name.startswith(_ASSETS):
                self._pass_on(name)
            elif self._editor is None or self._count == 1:
                self.has_new_assets = True
            else:
                raise SharedAssetError(
                    f"start() changes the model's {name}, which a batch's simulations share. "
                    "Set sampling.backend=gymnasium, and each has its own."
                )
            self._model.seen[name][...] = self._model.now[name]

    def forget_what_was_seen(self) -> None:
        """From now on, rows count as changed where they differ from the model."""
        for name, seen in self.rows.seen.items():
            seen[:] = self._model.now[name]

    @contextmanager
    def edited_by(self, index: int) -> Iterator[None]:
        """Within, the model is that simulation's own."""
        self.take_edits()
        for name, own in self._own.items():
            self._model.write(name, own[index, ...])
        self._editor = index
        try:
            yield
            self.take_edits()
        finally:
            self._editor = None
        for scaled in self._scaled.values():
            scaled.keep_for_this_episode(index)

    def scale(self, name: str, ids: np.ndarray, factor: np.ndarray) -> None:
        """Replace these simulations' factors."""
        if name not in self._scaled:
            self._scaled[name] = _Scaled(self.field(name))
        self._scaled[name].replace_factor(ids, factor)

    def _pass_on(self, name: str) -> None:
        value = self._model.now[name]
        edited = value != self._model.seen[name]
        whose = slice(None) if self._editor is None else slice(self._editor, self._editor + 1)
        if self._editor is not None and name not in self._own:
            self._own[name] = self._repeated(name)
        if name in self._own:
            np.copyto(self._own[name][whose], value, where=edited)
        if name in self._scaled:
            self._scaled[name].replace_base(whose, value, edited)
        else:
            np.copyto(self.field(name)[whose], value, where=edited)

    def _repeated(self, name: str) -> np.ndarray:
        return np.repeat(self._model.seen[name][None], self._count, axis=0)


class _Scaled:
    """Rows that are a base times a factor."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self._base, self._factor = rows, rows.copy(), np.ones_like(rows)
        self._expected = rows.copy()  # Where the rows differ, the task has written to them.

    def replace_factor(self, ids: np.ndarray, factor: np.ndarray) -> None:
        rows, base, old = self._rows[ids], self._base[ids], self._factor[ids]
        np.divide(rows, old, out=base, where=(rows != self._expected[ids]) & (old != 0))
        self._base[ids], self._factor[ids] = base, factor
        self._rows[ids] = self._expected[ids] = base * factor

    def replace_base(self, whose: slice, value: np.ndarray, edited: np.ndarray) -> None:
        np.copyto(self._base[whose], value, where=edited)
        for rows in self._rows, self._expected:
            np.copyto(rows[whose], value * self._factor[whose], where=edited)

    def keep_for_this_episode(self, index: int) -> None:
        """A payload that is added to the drawn mass at each start must not pile up."""
        self._expected[index] = self._rows[index]
