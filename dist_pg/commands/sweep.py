"""`sweep`: seeds and a search space on Ray Tune, as child runs of one MLflow run."""

import dataclasses
import functools
import json
import logging
import os
import time
import uuid
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_pg.commands._new_run import resolve
from dist_pg.commands.resume import resume_with
from dist_pg.commands.train import begin
from dist_pg.config import restored
from dist_pg.config.layers import merge
from dist_pg.distributed.embedded import import_ray
from dist_pg.errors import InputError, TrainingError, with_result
from dist_pg.planning import targets, trust
from dist_pg.planning.targets import find_task
from dist_pg.process import secret_values
from dist_pg.progress import display
from dist_pg.storage import locations
from dist_pg.storage.run_folder import RunFolder, Status, require_unused
from dist_pg.storage.sweep_folder import Plan, SweepFolder
from dist_pg.tracking import lookup, store

_PARENT_TAG = "mlflow.parentRunId"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    run_id: str | None
    run_dir: str
    status: Status
    trials: list[dict[str, Any]]


@display.notices()
def start(
    target: str,
    settings: dict[str, Any],
    space: dict[str, Any],
    *,
    seeds: int,
    samples: int,
    out: str | None,
    tracking_uri: str | None,
) -> Sweep:
    if twice := sorted(space.keys() & settings.keys()):
        raise InputError(f"The setting '{twice[0]}' is both searched and set.")
    if str((settings | space).get("workers", 0)) != "0":
        raise InputError(
            "A sweep's runs sample in process, one to a CPU. Set lag for stale batches."
        )
    import_ray()
    from dist_pg.distributed import tuning

    uri, key = store.choose_uri(tracking_uri), uuid.uuid4().hex
    trials: list[dict[str, Any]] = []
    root = targets.without_task(target, settings).seed
    for point in tuning.draw(space, samples=samples, repeats=seeds, seed=root):
        config, task = resolve(target, settings | point | {"workers": 0}, uri)
        for seed in range(config.seed, config.seed + seeds):
            shown = (
                f"{name}={json.dumps(value)}" for name, value in (point | {"seed": seed}).items()
            )
            run = {
                "name": " ".join(shown)[:250],
                "key": None if uri == store.NONE else f"{key}-{len(trials)}",
            }
            trials.append(merge(config.stored(), {"seed": seed, "run": run}))
    path = (
        locations.place(out)
        if out
        else locations.runs_folder() / time.strftime("sweep-%Y%m%d-%H%M%S")
    )
    require_unused(path)

    run_id = None
    if uri != store.NONE:
        with lookup.asking(store.without_password(uri), "lost its experiment"):
            client = store.connect(uri)
            experiment = store.experiment_id(client, uri, config.run.experiment)
            # A parent that the user has named becomes the sweep's, since the runs get this one.
            tags = {name: x for name, x in config.run.tags.items() if name == _PARENT_TAG}
            name = config.run.name or path.name
            run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        for trial in trials:
            trial["run"]["tags"] |= {_PARENT_TAG: run_id}
    for trial in trials:
        trust.remember(trust.of_training(restored(trial)), task.folders)
    if store.is_shared(uri):
        trust.remember([trust.of_server(store.without_password(uri))])
    folder, shown_uri = SweepFolder(path), store.without_password(uri)
    folder.write(
        Plan(
            tracking_uri=shown_uri,
            module_folders=list(task.folders),
            run_id=run_id,
            trials=trials,
            run_dir=str(folder.path),
        )
    )
    return _run(folder, uri)


@display.notices()
def resume(folder: SweepFolder, tracking_uri: str | None) -> Sweep:
    return _run(folder, lookup.store_of_sweep(folder, tracking_uri))


def _run(folder: SweepFolder, uri: str) -> Sweep:
    with folder.owned():
        return _run_owned(folder, uri)


def _run_owned(folder: SweepFolder, uri: str) -> Sweep:
    plan = folder.read()
    deeds = [x for i in range(len(plan.trials)) for x in trust.of_training(plan.config_of(i)[0])]
    plan.module_folders = trust.require(deeds, folder.path, plan.module_folders)
    outcomes = {i: done for i in range(len(plan.trials)) if (done := _finished(folder.trial(i)))}
    waiting = [index for index in range(len(plan.trials)) if index not in outcomes]
    log.info("%d of %d runs to do, in %s", len(waiting), len(plan.trials), folder.path)
    status: Status = "KILLED"
    try:
        if waiting:
            outcomes |= _run_trials(plan, folder, uri, waiting)
        rows = _rows(plan, outcomes, otherwise={"error": "its process was lost"})
        failed = [row for row in rows if row["status"] != "FINISHED"]
        status = "FAILED" if failed else "FINISHED"
    except KeyboardInterrupt as stop:
        log.info("To go on: dist-pg resume %s", folder.path)
        reports = {index: _last_report(folder.trial(index)) for index in range(len(plan.trials))}
        rows = _rows(plan, {i: x for i, x in reports.items() if x}, otherwise={"status": "KILLED"})
        with_result(stop, Sweep(plan.run_id, str(folder.path), status, rows))
        raise
    finally:
        if plan.run_id:
            with suppress(InputError), lookup.asking("the sweep's store", "lost the sweep"):
                store.connect(uri).set_terminated(plan.run_id, status)
    result = Sweep(plan.run_id, str(folder.path), status, rows)
    if failed:
        error = TrainingError(
            f"{len(failed)} of {len(rows)} runs failed, first {failed[0]['name']}: "
            f"{failed[0]['error']} `dist-pg resume {folder.path}` tries them again."
        )
        raise with_result(error, result)
    return result


def _rows(
    plan: Plan, outcomes: dict[int, dict[str, Any]], otherwise: dict[str, Any]
) -> list[dict[str, Any]]:
    unknown = {"status": "FAILED", "return_mean": None, "run_id": None}
    return [
        {"name": settings["run"]["name"]} | unknown | outcomes.get(index, otherwise)
        for index, settings in enumerate(plan.trials)
    ]


def _run_trials(
    plan: Plan, folder: SweepFolder, uri: str, indices: list[int]
) -> dict[int, dict[str, Any]]:
    import_ray()
    import torch

    from dist_pg.distributed import placement, tuning
    from dist_pg.distributed.connection import connect

    devices = {plan.trials[index]["device"] for index in indices}
    # A trial's node may lack them.
    names = [name for index in indices for name in plan.config_of(index)[0].secret_variables()]
    secrets = {name: secret_values.read(name) for name in names}
    trial = functools.partial(_trial, plan, folder, uri, str(Path.cwd()), secrets)
    cpus = min(len(indices), os.cpu_count() or 1)
    # Tune needs a current folder, and Ray may replace a job's own once the job has connected.
    here = folder.path if locations.in_job() else Path.cwd()
    with chdir(here), connect(cpus, torch.cuda.device_count()) as connection:
        if store.is_on_loopback(uri) and not connection.embedded and placement.has_other_machines():
            raise InputError(
                f"A sweep's runs go to other machines, where {store.without_password(uri)} is not "
                "your MLflow. Give a server that all nodes reach."
            )
        gpus = placement.trial_gpus(devices, len(indices))
        return tuning.run_all(
            trial,
            indices,
            connection,
            gpus,
            is_stop_requested=folder.request_file("stop").exists,
            stop_trial=functools.partial(_stop_trial, folder),
        )


def _stop_trial(folder: SweepFolder, index: int) -> None:
    with suppress(OSError):  # It may have no folder yet.
        RunFolder(folder.trial(index)).request("stop", "now")


def _finished(path: Path) -> dict[str, Any] | None:
    report = _last_report(path)
    return report if report and report["status"] == "FINISHED" else None


def _last_report(path: Path) -> dict[str, Any] | None:
    folder, fields = RunFolder(path), {"status", "return_mean", "run_id"}
    return folder.read_report().model_dump(include=fields) if folder.exists else None


def _trial(
    plan: Plan, folder: SweepFolder, uri: str, cwd: str, secrets: dict[str, str], index: int
) -> dict[str, Any]:
    """On a Ray worker. On another node than before, the run's key finds it in MLflow."""
    path = folder.trial(index)
    with suppress(OSError):
        os.chdir(cwd)
    os.environ.update(secrets)
    try:
        with display.notices():
            config, notice = plan.config_of(index)
            trust.remember(trust.of_training(config), plan.module_folders)  # on this node too
            if RunFolder(path).has_checkpoint:
                result = resume_with(str(path), {}, tracking_uri=uri)
            else:
                if notice:
                    log.warning("%s", notice)
                task = find_task(config, plan.module_folders)
                result = begin(config, {}, task, path, uri)
    except KeyboardInterrupt:
        return {"status": "KILLED", "error": "it was stopped."}
    except Exception as error:
        return {"error": secret_values.hidden(f"{type(error).__name__}: {error}")}
    fields = dataclasses.asdict(result)
    return {name: fields[name] for name in ("status", "return_mean", "run_id")}
