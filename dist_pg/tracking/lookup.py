"""From a `RUN` argument, a folder, a run id or a registered model, to a folder on this machine."""

import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dist_pg.errors import InputError
from dist_pg.planning import trust
from dist_pg.storage.files import moved
from dist_pg.storage.run_folder import Link, RunFolder
from dist_pg.storage.status_report import StatusReport
from dist_pg.storage.sweep_folder import SweepFolder
from dist_pg.tracking import mlflow_run, registry, store
from dist_pg.tracking.mlflow_run import MlflowRun


def find(run: str, tracking_uri: str | None = None) -> RunFolder:
    """For reading: the run's own folder if it is here, or else a copy that lasts while in use."""
    if registry.is_model(run):
        return _copy_of_version(run, store.choose_uri(tracking_uri))
    found = locate(run, tracking_uri)
    return found if isinstance(found, RunFolder) else copy_of(found)


def copy_of(run: MlflowRun) -> RunFolder:
    fetch(run, copy := _temporary_folder())
    return copy


def _copy_of_version(model: str, uri: str) -> RunFolder:
    """With the policy that was registered, however far its run has gone on since."""
    run, copy = in_mlflow(model, uri), _temporary_folder()
    with asking("the model's artifact store", f"has lost the files of {model}"):
        run.client.download_artifacts(run.id, "run.json", str(copy.path))
        registry.download_checkpoint(run.client, model, copy)
    _link(run, copy)
    return copy


def _temporary_folder() -> RunFolder:
    folder = RunFolder(Path(tempfile.mkdtemp(prefix="dist-pg-")))
    weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
    return folder


def locate(run: str, tracking_uri: str | None) -> RunFolder | MlflowRun:
    folder = RunFolder(Path(run).expanduser())
    if folder.exists or folder.checkpoints.is_dir():
        return folder
    if not is_in_mlflow(run):
        raise InputError(
            f"'{run}' is neither a run's folder nor an MLflow run id, nor models:/NAME/VERSION."
        )
    found = in_mlflow(run, store.choose_uri(tracking_uri))
    return local_folder(found) or found


def store_of(run: str, folder: RunFolder, tracking_uri: str | None) -> str:
    """The flag, else the store that a run named by its folder last used, else the default."""
    if tracking_uri or is_in_mlflow(run):
        return store.choose_uri(tracking_uri)
    manifest = folder.read_manifest()
    uri = store.relocated(manifest.tracking_uri, lambda file: folder.moved_along(file, manifest))
    return as_stored(uri, folder.path)


def store_of_sweep(folder: SweepFolder, tracking_uri: str | None) -> str:
    if tracking_uri:
        return store.choose_uri(tracking_uri)
    plan = folder.read()
    before = Path(plan.run_dir or folder.path)
    uri = store.relocated(plan.tracking_uri, lambda file: moved(file, before, folder.path))
    return as_stored(uri, folder.path)


def as_stored(uri: str, source: Path) -> str:
    """MLflow would hand the user's login to any server that the folder `source` names."""
    if store.is_shared(uri) and uri != store.without_password(store.choose_uri(None)):
        trust.require([trust.of_server(uri)], source)
    return store.choose_uri(store.with_password(uri))


def is_run_id(run: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", run))


def is_in_mlflow(run: str) -> bool:
    return is_run_id(run) or registry.is_model(run)


def as_file_name(run: str) -> str:
    """Of one that `is_in_mlflow`."""
    return re.sub(r"[^\w.-]+", "-", run.removeprefix(registry.PREFIX))


def in_mlflow(run_id: str, uri: str) -> MlflowRun:
    """A registered model stands for the run that it came from."""
    shown, file = store.without_password(uri), store.sqlite_file(uri)
    if uri == store.NONE or (file and not file.exists()):
        raise InputError(f"No MLflow store at {shown} to find {run_id} in; give --tracking-uri.")
    if registry.is_model(run_id):
        with asking(shown, f"has no {run_id}"):
            run_id = registry.run_id_of(store.connect(uri), run_id)
    with asking(shown, f"has no run {run_id}"):
        found = MlflowRun.get(store.connect(uri), run_id)
    if mlflow_run.KEY_TAG not in found.tags:
        raise InputError(f"Run {run_id} was not trained by dist_pg.")
    return found


def by_key(key: str, experiment: str, uri: str) -> MlflowRun | None:
    if uri == store.NONE:
        raise InputError("run.key finds its run in MLflow, so the tracking URI cannot be none.")
    with asking(store.without_password(uri), "lost its experiment"):
        client = store.connect(uri)
        experiment_id = store.experiment_id(client, uri, experiment)
        return MlflowRun.by_key(client, experiment_id, store.run_key(key))


def newest(uri: str) -> MlflowRun | None:
    """Of dist_pg's runs in the store, the one that began last."""
    with asking(store.without_password(uri), "lost an experiment"):
        client = store.connect(uri)
        experiments = [each.experiment_id for each in client.search_experiments()]
        ours = f"tags.`{mlflow_run.KEY_TAG}` != ''"
        runs = client.search_runs(experiments, ours, max_results=1)
    return MlflowRun(client, runs[0]) if runs else None


def report_of(run: MlflowRun) -> StatusReport:
    """It takes a few seconds if the run lives, and `STALE_SECONDS` if it has died unheard."""
    with asking("the run's store", f"has no run {run.id}"):
        return run.report()


def local_folder(run: MlflowRun) -> RunFolder | None:
    """The folder of the run's latest attempt, if that was on this machine and is still there."""
    folder = RunFolder(Path(run.tags.get(mlflow_run.RUN_DIR_TAG, "")))
    link = folder.read_link() if folder.exists else None
    if link and link.run_id == run.id and folder.read_manifest().attempt >= run.attempt:
        return folder
    return None


def fetch(run: MlflowRun, folder: RunFolder) -> None:
    if not run.checkpoints:
        raise InputError(f"Run {run.id} has no checkpoint in MLflow, and its folder is not here.")
    with asking("the run's artifact store", "has lost the run's files"):
        run.download(folder.path)
    _link(run, folder)


def _link(run: MlflowRun, folder: RunFolder) -> None:
    # With no `run_dir`, this copy is not taken for a folder that has moved with its project.
    changes = {"attempt": run.attempt, "run_dir": None}
    folder.write_manifest(folder.read_manifest().model_copy(update=changes))
    folder.write_link(Link(key=run.tags[mlflow_run.KEY_TAG], run_id=run.id))


@contextmanager
def asking(where: str, if_missing: str) -> Iterator[None]:
    """MLflow's stores raise their database's or their cloud's own errors, so all are caught."""
    try:
        with store.retrying():
            yield
    except InputError:
        raise
    except Exception as error:
        if store.is_missing(error):
            raise InputError(f"MLflow at {where} {if_missing}.") from None
        cause = store.without_password(" ".join(str(error).split()))[:200]
        raise InputError(f"MLflow at {where} does not answer: {cause}") from None
