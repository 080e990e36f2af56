"""The runs that `compare` is given: each one's curve, and all that makes it unlike another."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dist_pg.config import Config
from dist_pg.errors import InputError
from dist_pg.evaluation.labels import UNFINISHED
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.storage.sweep_folder import SweepFolder
from dist_pg.tracking import curves, lookup, store

METRIC = "episode/return"
_LONGEST_STEP_OF_TIME = 20  # times the median; a longer gap is a pause before a resume


@dataclass(frozen=True)
class ComparedRun:
    config: Config
    course: dict[str, str]  # what has happened to it that its settings do not say
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray


def load_all(names: list[str], tracking_uri: str | None) -> list[ComparedRun]:
    """A run that is named twice, as by its id and by its sweep, counts once."""
    runs, seen = [], set[str]()
    for name in names:
        for run, uri in _expanded(name, tracking_uri):
            folder = lookup.find(run, uri)
            identities = {run, str(folder.path)}
            if not identities & seen:
                runs.append(_load(run, folder, uri))
            seen |= identities
    return runs


def _expanded(name: str, tracking_uri: str | None) -> Iterator[tuple[str, str | None]]:
    """Each run with its store. A sweep's runs on other nodes are found in MLflow by their keys."""
    sweep = SweepFolder(Path(name))
    if not sweep.exists:
        yield name, tracking_uri
        return
    plan = sweep.read()
    for index in range(len(plan.trials)):
        trial, settings = RunFolder(sweep.trial(index)), plan.config_of(index)[0].run
        is_finished_here = trial.has_checkpoint and trial.read_manifest().status == "FINISHED"
        found, uri = None, store.NONE
        if settings.key and not is_finished_here:
            uri = lookup.store_of_sweep(sweep, tracking_uri)
        if settings.key and uri != store.NONE:
            found = lookup.by_key(settings.key, settings.experiment, uri)
        if found and found.checkpoints:
            yield found.id, uri
        elif trial.has_checkpoint:
            yield str(trial.path), None
        else:
            raise InputError(
                f"The sweep {name} lacks its run {trial.path.name} ({settings.name}), here and in "
                f"MLflow. Finish it with `dist-pg resume {name}`, or name the runs to compare."
            )


def _load(run: str, folder: RunFolder, uri: str | None) -> ComparedRun:
    checkpoint = checkpoints.read_newest(folder)
    points: list[tuple[float, float, float]]
    if lookup.is_in_mlflow(
        run
    ):  # MLflow has every attempt's points, and a folder perhaps only one's
        found = lookup.in_mlflow(run, store.choose_uri(uri))
        with lookup.asking("the run's store", f"has no run {run}"):
            standing = curves.standing_points(found, METRIC)
        points = [(each.step, each.timestamp / 1000, each.value) for each in standing]
    else:
        rows = {row["step"]: row for row in folder.read_metrics() if METRIC in row}
        points = [(step, rows[step]["time"], rows[step][METRIC]) for step in sorted(rows)]
    if not folder.is_owned:  # What came after the checkpoint was lost.
        points = [point for point in points if point[0] <= checkpoint.state.env_steps]
    if not points:
        raise InputError(f"{run} has no finished episode, so it has no return to compare.")
    steps, time, returns = np.array(points).T
    gaps = np.diff(time, prepend=time[0]).clip(0)  # Attempts may have run by different clocks.
    seconds = np.minimum(gaps, _LONGEST_STEP_OF_TIME * np.median(gaps)).cumsum()
    course = _course(checkpoint, int(steps[-1]) if folder.is_owned else None)
    return ComparedRun(checkpoint.config_before_callbacks, course, steps, seconds, returns)


def _course(checkpoint: Checkpoint, live_step: int | None) -> dict[str, str]:
    config, data, step = checkpoint.config, checkpoint.callback_data, checkpoint.state.env_steps
    goal, reached = config.stop_at_return, checkpoint.totals.return_mean
    has_met_goal = goal is not None and reached is not None and reached >= goal
    course = {}
    if step < config.steps and not data.has_stopped:
        course[UNFINISHED] = str(live_step or step)
    elif step < config.steps and not has_met_goal:
        course["stopped_at"] = str(step)
    for resume in checkpoint.resumes:
        for name, value in resume["before"].items():
            course.setdefault(f"{name}_until_{resume['step']}", json.dumps(value, sort_keys=True))
    for name, value in data.measured_attributes.items():
        course[f"set_env.{name}"] = json.dumps(_without_weights(value))
    # Callbacks that only look on make no other method.
    if data.fingerprints and (data.env_attributes or data.settings_before):
        course["callback_code"] = "+".join(data.fingerprints)
    return course


def _without_weights(encoded: Any) -> Any:
    """Under self-play each seed has opponents of its own, and it is still one method."""
    if isinstance(encoded, dict):
        is_policy = "policy" in encoded
        return "policy" if is_policy else {key: _without_weights(encoded[key]) for key in encoded}
    return [_without_weights(item) for item in encoded] if isinstance(encoded, list) else encoded
