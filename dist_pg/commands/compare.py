"""`compare`: runs that differ only in their seed form a group, and groups are compared."""

import itertools
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from dist_pg.commands._compared_runs import ComparedRun, load_all
from dist_pg.evaluation import comparison, labels
from dist_pg.progress import display
from dist_pg.storage import locations
from dist_pg.storage.files import require_new_file, unused

_LEGEND_COLUMNS = 2
_LINE_STYLES: list[dict[str, Any]] = [
    {"color": f"C{color}", "linestyle": dashes}
    for dashes in ("-", "--", ":")
    for color in range(10)
]


@dataclass(frozen=True)
class Comparison:
    plot: str
    groups: list[dict[str, Any]]


@display.notices()
def compare(runs: list[str], *, out: str | None, tracking_uri: str | None) -> Comparison:
    default = locations.runs_folder() / "comparison.png"
    path = require_new_file(locations.place(out)) if out else unused(default)
    groups: dict[str, list[ComparedRun]] = {}
    for run in load_all(runs, tracking_uri):
        key = json.dumps([labels.method_of(run.config), run.course], sort_keys=True)
        groups.setdefault(key, []).append(run)
    firsts = [group[0] for group in groups.values()]
    configs, courses = [run.config for run in firsts], [run.course for run in firsts]
    by_label = dict(zip(labels.labels(configs, courses), groups.values(), strict=True))
    differing = labels.differing([labels.method_of(config) for config in configs])

    rows = [_row(label, group, differing) for label, group in by_label.items()]
    _draw(by_label, path)
    return Comparison(str(path.resolve()), sorted(rows, key=lambda row: -row["iqm"]))


def _row(label: str, group: list[ComparedRun], differing: list[str]) -> dict[str, Any]:
    finals, settings = np.array([run.returns[-1] for run in group]), group[0].config.by_name()
    center, low, high = map(float, comparison.with_interval(finals))
    return {
        "group": label,
        "runs": len(finals),
        "iqm": center,
        "low": low if len(finals) > 1 else None,
        "high": high if len(finals) > 1 else None,
        "settings": {name: settings[name] for name in differing} | group[0].course,
    }


def _draw(groups: dict[str, list[ComparedRun]], path: Path) -> None:
    legend_rows = math.ceil(len(groups) / _LEGEND_COLUMNS)
    figure = Figure(figsize=(12, 4.2 + 0.22 * legend_rows), layout="constrained")
    titles = {"steps": "environment steps", "seconds": "seconds since the first return"}
    for axes, (axis, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for (label, group), style in zip(groups.items(), itertools.cycle(_LINE_STYLES)):
            band = comparison.band([(getattr(each, axis), each.returns) for each in group])
            # Matplotlib would read text between two dollar signs as a formula.
            text = f"{label} (n={len(group)})".replace("$", r"\$")
            axes.plot(band.x, band.center, label=text, **style)
            axes.fill_between(band.x, band.low, band.high, color=style["color"], alpha=0.2, lw=0)
        axes.set(xlabel=title, ylabel="return: interquartile mean, 95% interval")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.label_outer()
        axes.grid(alpha=0.3)
    handles, texts = axes.get_legend_handles_labels()
    figure.legend(handles, texts, loc="outside lower center", ncols=_LEGEND_COLUMNS, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, format="png")
