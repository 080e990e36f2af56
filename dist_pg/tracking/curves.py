"""Sending `metrics.jsonl` to MLflow.

MLflow cannot delete a point. One of training that was lost is overwritten by a later point at its
step: the new value, or a NaN if the run has none there.
"""

import json
import math
import threading
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dist_pg.storage.run_folder import CLONE_METRIC, Link, RunFolder, whole_rows
from dist_pg.tracking.mlflow_run import MlflowRun
from dist_pg.tracking.refusals import Refusals

if TYPE_CHECKING:
    from mlflow.entities import Metric

_BYTES_PER_ROUND = 50_000
# JSON, whose highest value no point's step is above. It spares most resumes a look at every curve.
_HIGHEST_STEPS_TAG = "dist_pg.highest_steps"

LostPoints = dict[str, dict[int, int]]


def standing_points(run: MlflowRun, name: str) -> list["Metric"]:
    """Of one curve, in the order of their steps: at each the latest, unless that is a NaN."""
    history = sorted(run.client.get_metric_history(run.id, name), key=lambda each: each.timestamp)
    latest = {point.step: point for point in history}
    return [latest[step] for step in sorted(latest) if not math.isnan(latest[step].value)]


class Curves:
    """The trainer's thread calls `go_back_to`, and never waits for MLflow in it."""

    def __init__(self, folder: RunFolder, link: Link, refusals: Refusals) -> None:
        self.link, self._folder, self._refusals = link, folder, refusals
        self._lock = threading.RLock()
        self._returns = 0  # to earlier steps. Each makes void what a round under way has read.

    def go_back_to(self, step: int) -> None:
        with self._lock:
            link, offset = self.link, self._folder.lost_metrics_offset(step)
            self._returns += 1
            link.went_back_to = step if link.went_back_to is None else min(step, link.went_back_to)
            link.sent_bytes = link.sent_bytes if offset is None else min(offset, link.sent_bytes)
            if link.run_id:  # First, so that a crash in between only sends some rows twice.
                self._folder.write_link(link)
            if offset is not None:
                self._folder.set_aside_metrics_after(step)

    def save_link(self) -> None:
        # A full disk must not keep MLflow from hearing of it. The run's key finds it again.
        with self._lock, suppress(OSError):
            self._folder.write_link(self.link)

    def send_round(self, run: MlflowRun, *, is_last: bool) -> bool:
        """Returns whether more may be waiting. Resending is safe: MLflow ignores a duplicate."""
        with self._lock:
            link, returns, lines = self.link, self._returns, self._unsent_lines()
            went_back_to, size = link.went_back_to, sum(map(len, lines))
            lost = {name: dict(points) for name, points in link.lost_points.items()}
        has_more, rows = size >= _BYTES_PER_ROUND, list(whole_rows(lines))
        if rows or lost or went_back_to is not None:
            run = MlflowRun.get(run.client, run.id)
            if went_back_to is not None:
                _add_points_after(went_back_to, run, lost)
            reached = max((row["step"] for row in rows if CLONE_METRIC not in row), default=0)
            points = _points(rows, lost, math.inf if is_last and not has_more else reached)
            if reached > (_highest_step(run) or 0):
                run.client.set_tag(run.id, _HIGHEST_STEPS_TAG, json.dumps({"training": reached}))
            self._send(run, points)
        with self._lock:
            if returns != self._returns:
                return True
            link.sent_bytes, link.went_back_to = link.sent_bytes + size, None
            link.lost_points = {name: points for name, points in lost.items() if points}
        return has_more

    def _unsent_lines(self) -> list[bytes]:
        # MLflow must still hear that the run has failed.
        if not self._folder.metrics_file.exists():
            return []
        with self._folder.metrics_file.open("rb") as file:
            file.seek(self.link.sent_bytes)
            return [line for line in file.readlines(_BYTES_PER_ROUND) if line.endswith(b"\n")]

    def _send(self, run: MlflowRun, points: list["Metric"]) -> None:
        by_name = defaultdict(list)
        for point in points:
            by_name[f"the metric {point.key!r}"].append(point)

        def log(curves: list[list["Metric"]]) -> None:
            # The client splits them into calls that a server takes.
            run.client.log_batch(run.id, metrics=[point for curve in curves for point in curve])

        self._refusals.send(run, by_name, log)


def _highest_step(run: MlflowRun) -> int | None:
    return max(json.loads(run.tags.get(_HIGHEST_STEPS_TAG, "{}")).values(), default=None)


def _add_points_after(step: int, run: MlflowRun, lost: LostPoints) -> None:
    if (highest := _highest_step(run)) is not None and highest <= step:
        return
    for name in run.run.data.metrics.keys() - {CLONE_METRIC}:
        later = {
            each.step: each.timestamp for each in standing_points(run, name) if each.step > step
        }
        lost[name] = lost.get(name, {}) | later


def _points(rows: list[dict[str, Any]], lost: LostPoints, reached: float) -> list["Metric"]:
    """Those of the rows, and NaNs for the lost ones below step `reached`. Both leave `lost`."""
    from mlflow.entities import Metric

    points = []
    for row in rows:
        step, milliseconds = row["step"], round(row["time"] * 1000)
        for name in row.keys() - {"step", "time"}:
            # Later than the lost point, whatever this machine's clock says.
            time = max(milliseconds, lost.get(name, {}).pop(step, -1) + 1)
            points.append(Metric(name, row[name], time, step))
    for name, times in lost.items():
        passed = [step for step in times if step < reached]
        points += [Metric(name, math.nan, times.pop(step) + 1, step) for step in passed]
    return points
