"""From whatever MLflow hands a model to one batch for each name. Nothing goes by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_pg.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]


def batches(given: Any, shapes: Shapes) -> dict[str, np.ndarray]:
    """`given` is an array, a dict of arrays, a list of records or a table."""
    by_name, rows = _by_name(given, list(shapes))
    if missing := [name for name in shapes if name not in by_name]:
        found = ", ".join(map(str, by_name))[:200] or "no names"
        raise InputError(
            f"The input lacks {', '.join(missing)}; it has {found}. Give each part whole, under "
            "its name: the model cannot know the order of columns that have other names."
        )
    arrays = {name: _batch(name, by_name[name], shapes[name], rows) for name in shapes}
    if len({len(each) for each in arrays.values()}) > 1:
        sizes = ", ".join(f"{len(each)} of {name}" for name, each in arrays.items())
        raise InputError(f"The input's parts should be equally many, and there are {sizes}.")
    return arrays


def _by_name(given: Any, names: list[str]) -> tuple[Mapping[Any, Any], bool]:
    """And whether each value is known to have one entry for each row."""
    if hasattr(given, "to_frame"):  # one row of a table
        given = given.to_frame().T
    if hasattr(given, "columns"):
        if len(set(map(str, given.columns))) < len(given.columns):
            raise InputError("The input has two columns of one name.")
        return {name: list(given[name]) for name in given.columns}, True
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        shared = [name for name in given[0] if all(name in row for row in given)]
        columns = {name: [row[name] for row in given] for name in shared}
        return columns, True
    if isinstance(given, Mapping):
        return given, False
    return ({} if names[1:] else {names[0]: given}), False


def _batch(name: str, values: Any, shape: tuple[int, ...], by_row: bool) -> np.ndarray:
    """One alone will do too, and axes of length 1 do not count."""
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} should be numbers, of the same shape in every row.") from None
    if array.ndim and _long_sides(array.shape[1:]) == _long_sides(shape):
        return array.reshape(len(array), *shape)
    # MLflow gives the rows of a table's one column as objects.
    if array.shape == shape and not (by_row or getattr(values, "dtype", None) == np.object_):
        return array[None]
    raise InputError(
        f"{name} should be a batch of shape {shape}, and it has the shape {array.shape}."
    )


def _long_sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
