"""Noticing writes to arrays, and to an `MjModel`, cheaply enough to look before every step."""

import operator
from collections.abc import Iterator

import mujoco
import numpy as np

# Megabytes that are only drawn, or that MuJoCo derives and does not allow to be edited.
_UNWATCHED = "bvh_", "mesh_", "oct_", "skin_", "tex_"


class Watch:
    def __init__(self) -> None:
        self.now: dict[str, np.ndarray] = {}
        self.seen: dict[str, np.ndarray] = {}  # A change is reported until it is written here.
        self._now_bytes: list[memoryview] = []
        self._seen_bytes: list[bytearray] = []

    def add(self, name: str, array: np.ndarray) -> None:
        raw = array.reshape(-1).view(np.uint8).data
        self._now_bytes.append(raw)
        self._seen_bytes.append(copied := bytearray(raw))
        self.now[name] = array
        self.seen[name] = np.frombuffer(copied, array.dtype).reshape(array.shape)

    def changed(self) -> list[str]:
        if self._seen_bytes == self._now_bytes:  # one memcmp for each, with no Python between
            return []
        every = zip(self.now, self._seen_bytes, self._now_bytes, strict=True)
        return [name for name, seen, now in every if seen != now]


class ModelWatch(Watch):
    """Names are those of `Batch.expand`, such as `body_mass` and `opt.gravity`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        super().__init__()
        self._options = model.opt
        for name, array in _arrays(model):
            self.add(name, array)
        # An option that is one number has no array, so it gets one, which `changed` keeps up.
        self._scalars = []
        for name in _fields(model.opt):
            value = getattr(model.opt, name)
            self.add(f"opt.{name}", np.asarray(value))
            if not isinstance(value, np.ndarray):
                self._scalars.append(name)
        self._read_scalars = operator.attrgetter(*self._scalars)
        self._values = self._read_scalars(model.opt)

    def changed(self) -> list[str]:
        if (values := self._read_scalars(self._options)) != self._values:
            self._values = values
            for name, value in zip(self._scalars, values, strict=True):
                self.now[f"opt.{name}"][...] = value
        return super().changed()

    def write(self, name: str, value: np.ndarray) -> None:
        """To the model, unnoticed."""
        self.now[name][...] = self.seen[name][...] = value
        if not value.ndim:
            setattr(self._options, name.removeprefix("opt."), value.item())
            self._values = self._read_scalars(self._options)


def _arrays(model: mujoco.MjModel) -> Iterator[tuple[str, np.ndarray]]:
    for name in _fields(model):
        array = getattr(model, name)
        if isinstance(array, np.ndarray) and array.size and not name.startswith(_UNWATCHED):
            yield name, array
    touches = (model.geom_contype | model.geom_conaffinity) != 0
    touches[model.pair_geom1] = touches[model.pair_geom2] = True
    is_mesh = model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
    for mesh in np.unique(model.geom_dataid[touches & is_mesh]).tolist():
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        yield f"mesh_vert of mesh {mesh}", vertices


def _fields(struct: object) -> list[str]:
    public = (name for name in dir(struct) if not name.startswith("_"))
    return [name for name in public if not callable(getattr(struct, name))]
