"""The numbers in `info`, summed until a batch takes them."""

import functools
import math
import re
from typing import Any

import numpy as np

MAX_NAMES = 64
SUCCESS_KEYS, _SUCCESS = ("is_success", "success"), "episode/success"
# At an episode's end, MuJoCo's environments have "stable" or "unstable" under this key.
PHYSICS, UNSTABLE = "dist_pg/physics", "episode/unstable"

Sums = dict[str, tuple[float, int]]  # each metric's total, and how many values it has


class InfoSums:
    def __init__(self) -> None:
        self._sums: Sums = {}
        self._names: set[str] = set()

    def add(self, info: dict[Any, Any], prefix: str = "info") -> None:
        for key, value in info.items():
            if isinstance(value, dict) and prefix == "info":
                self.add(value, metric_name(prefix, key))
            elif _is_number(value) and math.isfinite(number := _as_float(value)):
                self.add_total(metric_name(prefix, key), number, 1)

    def add_stacked(
        self, infos: dict[Any, Any], counted: np.ndarray | None, prefix: str = "info"
    ) -> None:
        """An array for each key, with one entry for each environment, of which some may count.

        Gymnasium's vector environments mark those that have a key under `_key`.
        """
        for key, values in infos.items():
            if isinstance(values, dict) and prefix == "info":
                self.add_stacked(values, counted, metric_name(prefix, key))
            elif _is_by_lane(values) and not (str(key).startswith("_") and key[1:] in infos):
                chosen = infos.get(f"_{key}", counted)
                if chosen is not None and len(chosen) == len(values):
                    values = values[chosen if counted is None else chosen & counted]
                numbers = values.tolist()
                if numbers and math.isfinite(total := sum(numbers)):
                    self.add_total(metric_name(prefix, key), total, len(numbers))
            elif _is_number(values):
                self.add({key: values}, prefix)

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

    def add_total(self, name: str, total: float, count: int) -> None:
        if len(self._names) < MAX_NAMES:
            self._names.add(name)
        if name in self._names:
            before, seen = self._sums.get(name, (0.0, 0))
            self._sums[name] = before + total, seen + count

    def take(self) -> Sums:
        taken, self._sums = self._sums, {}
        return taken

    def take_means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.take().items()}


def _is_by_lane(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    if hasattr(value, "numel"):  # a tensor
        return value.numel() == 1
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


@functools.lru_cache(maxsize=1024)
def metric_name(prefix: str, key: Any) -> str:
    """MLflow takes few characters in a key, and reads dots and slashes as a path."""
    return f"{prefix}/{re.sub(r'[^A-Za-z0-9_-]', '_', str(key))[:100] or '_'}"


def _as_float(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
