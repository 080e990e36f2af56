"""A study's data is a list of rows; a plot draws one column against another."""

from typing import Any

from matplotlib.axes import Axes

Row = dict[str, Any]


def draw_lines(axes: Axes, rows: list[Row], *, x: str, y: str, by: str) -> None:
    for label in dict.fromkeys(row[by] for row in rows):
        chosen = [row for row in rows if row[by] == label]
        axes.plot([row[x] for row in chosen], [row[y] for row in chosen], label=label)
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
    axes.grid(alpha=0.3)
