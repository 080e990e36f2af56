"""The numbers in `info`, summed until a batch takes them."""

import math
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_pg.envs.masks import INFO_KEYS

# Each name is a curve in MLflow, and some environments make up new ones for ever.
MOST_NAMES = {"info": 256, "agent_return": 64}
_MOST_NAMED_AS_LEFT_OUT = 20
_DEEPEST = 4
_PLAIN_KEY = re.compile(r"[\w-]+([. ][\w-]+)*")
_LONGEST_NAME = 240  # MLflow takes 250 characters.
SUCCESS_KEYS, _SUCCESS = ("is_success", "success"), "episode/success"
# At an episode's end, MuJoCo's environments have "stable" or "unstable" under this key.
PHYSICS, UNSTABLE = "dist_pg/physics", "episode/unstable"

Sums = dict[str, tuple[float, int]]  # each metric's total, and how many values it has
Path = tuple[Any, ...]  # a group of `MOST_NAMES`, and then the keys that lead to a number


class InfoSums:
    def __init__(self) -> None:
        self._sums: Sums = {}
        self._names: dict[Path, str] = {}
        self._names_in_group: Counter[str] = Counter()
        self.left_out: list[str] = []  # the first few names for which there was no room
        self.has_seen_a_mask = False

    def add(self, info: Mapping[Any, Any], path: Path = ("info",)) -> None:
        for key, value in info.items():
            if _is_number(value):
                if math.isfinite(number := _as_float(value)):
                    self._add_named((*path, key), number, 1)
            elif key in INFO_KEYS and len(path) == 1:
                self.has_seen_a_mask |= value is not None
            elif isinstance(value, dict) and len(path) <= _DEEPEST:
                self.add(value, (*path, key))

    def add_stacked(
        self, infos: dict[Any, Any], counted: np.ndarray | None, path: Path = ("info",)
    ) -> None:
        """An array for each key, with one entry for each environment, of which some may count."""
        for key, values in infos.items():
            if isinstance(values, dict):
                if len(path) <= _DEEPEST:
                    self.add_stacked(values, _having(infos, key, counted), (*path, key))
            elif not _is_by_lane(values) or key in INFO_KEYS:
                self.add({key: values}, path)
            elif not (values.dtype == np.bool_ and str(key).startswith("_") and key[1:] in infos):
                chosen = _having(infos, key, counted)
                if chosen is not None and len(chosen) == len(values):
                    values = values[chosen]
                numbers = values.ravel().tolist()
                if not math.isfinite(sum(numbers)):
                    numbers = list(filter(math.isfinite, numbers))
                if numbers:
                    self._add_named((*path, key), sum(numbers), len(numbers))

    def add_ending(self, info: dict[Any, Any]) -> None:
        """Of an episode's last step, where success is what people mean by it."""
        key = next((key for key in SUCCESS_KEYS if _is_number(info.get(key))), None)
        if key:
            self.add_total(_SUCCESS, _as_float(info[key]), 1)
        if PHYSICS in info:
            self.add_total(UNSTABLE, info[PHYSICS] == "unstable", 1)

    def add_endings(self, infos: dict[Any, Any], ended: np.ndarray) -> None:
        key = next((key for key in SUCCESS_KEYS if _is_by_lane(infos.get(key))), None)
        if key and (chosen := ended & infos.get(f"_{key}", True)).any():
            self.add_total(_SUCCESS, float(infos[key][chosen].sum()), int(chosen.sum()))
        if PHYSICS in infos and (states := infos[PHYSICS][ended]).size:
            self.add_total(UNSTABLE, int((states == "unstable").sum()), len(states))

    def add_total(self, name: str, total: float, count: int) -> None:
        """For a name of dist_pg's own, or one that another `InfoSums` has given."""
        before, seen = self._sums.get(name, (0.0, 0))
        self._sums[name] = before + total, seen + count

    def take(self) -> Sums:
        taken, self._sums = self._sums, {}
        return taken

    def take_means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.take().items()}

    def _add_named(self, path: Path, total: float, count: int) -> None:
        if name := self._names.get(path) or self._new_name(path):
            self.add_total(name, total, count)

    def _new_name(self, path: Path) -> str | None:
        """A key that MLflow would not take is spelt anew, and marked so that it stays apart."""
        group, keys = path[0], list(map(str, path))
        if self._names_in_group[group] == MOST_NAMES[group]:
            if len(self.left_out) < _MOST_NAMED_AS_LEFT_OUT:
                self.left_out = list(dict.fromkeys([*self.left_out, "/".join(keys)]))
            return None
        name = "/".join(keys)
        is_plain = all(map(_PLAIN_KEY.fullmatch, keys)) and len(name) <= _LONGEST_NAME
        if not is_plain or name in self._names.values():
            spelt = "/".join(re.sub(r"[^\w-]", "_", key) or "_" for key in keys)
            name = f"{spelt[: _LONGEST_NAME - 9]}-{zlib.crc32(ascii(path).encode()):08x}"
        self._names_in_group[group] += 1
        self._names[path] = name
        return name


def _having(infos: dict[Any, Any], key: Any, counted: np.ndarray | None) -> np.ndarray | None:
    """Gymnasium's vector environments mark those that have a key under `_key`."""
    marks = infos.get(f"_{key}")
    if not (isinstance(marks, np.ndarray) and marks.dtype == np.bool_):
        return counted
    return marks if counted is None else marks & counted


def _is_by_lane(values: Any) -> bool:
    is_numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return is_numbers and values.ndim > 0 and values.size == len(values)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    if hasattr(value, "numel"):  # a tensor
        return value.numel() == 1
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _as_float(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
