"""Which MLflow store a run uses, and a quiet client for it."""

import hashlib
import importlib.metadata
import logging
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from dist_pg.errors import InputError
from dist_pg.process.variables import environment
from dist_pg.storage import locations
from dist_pg.tracking import moved_store

if TYPE_CHECKING:
    from mlflow import MlflowClient

NONE = "none"
JOB_FALLBACK = "DIST_PG_SUBMITTER_TRACKING_URI"  # set, though maybe empty, in each submitted job
NO_USE_TO_A_JOB = (
    "is no use to a cluster. Give an MLflow server with --tracking-uri, "
    "or set MLFLOW_TRACKING_URI on the cluster."
)
# Without this in a link, the UI opens on its pages for language models.
TRAINING_VIEW = "?workflowType=machine_learning"
_SQLITE = "sqlite:///"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks")

# MLflow reads these as it is imported or called. The user's own values win.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_CONFIGURE_LOGGING": "false",  # In older releases that closes the caller's log files.
    # By default one call to a dead server blocks for minutes; the tracker retries by itself.
    _RETRIES: "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}

log = logging.getLogger(__name__)


def choose_uri(given: str | None) -> str:
    """The flag, else `MLFLOW_TRACKING_URI`, else a SQLite file under `runs/`."""
    uri = given or os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get(JOB_FALLBACK)
    uri = uri or sqlite_uri(locations.runs_folder() / "mlflow.db")
    if is_required() and not is_shared(uri):
        raise InputError(f"The default tracking URI, a local SQLite file, {NO_USE_TO_A_JOB}")
    if uri.lower() == NONE:
        return NONE
    if sqlite_file(uri):
        return relocated(uri, Path.resolve)
    scheme = re.match(r"(\w+)(\+\w+)?://.", uri)
    if uri != "databricks" and not (scheme and scheme[1] in _SCHEMES) and not _is_a_plugins(uri):
        raise InputError(
            f"The tracking URI '{without_password(uri)}' should be http(s)://HOST:PORT, "
            "sqlite:///FILE, another database's URI, one of an installed MLflow plugin, or none."
        )
    return uri


def is_required() -> bool:
    """Whether this is a submitted job, whose results last only in MLflow."""
    return JOB_FALLBACK in os.environ


def is_shared(uri: str) -> bool:
    """Whether other machines can reach it, and its artifacts."""
    return is_server(uri) or is_databricks(uri) or _is_a_plugins(uri)


def _is_a_plugins(uri: str) -> bool:
    """Such as Azure ML's `azureml://` and SageMaker's `arn:`."""
    scheme = uri.partition(":")[0]
    if scheme == uri or scheme.partition("+")[0] in (*_SCHEMES, "file"):
        return False
    return scheme in importlib.metadata.entry_points(group="mlflow.tracking_store").names


def is_on_loopback(uri: str) -> bool:
    return is_server(uri) and urlsplit(uri).hostname in ("localhost", "127.0.0.1", "::1")


def is_databricks(uri: str) -> bool:
    return uri.startswith("databricks")


def run_key(chosen: str | None) -> str:
    return hashlib.sha256(chosen.encode()).hexdigest() if chosen else uuid.uuid4().hex


def sqlite_uri(path: Path) -> str:
    return _SQLITE + str(path.resolve()).replace("%", "%25").replace("?", "%3F")


def sqlite_file(uri: str) -> Path | None:
    is_file = uri.startswith(_SQLITE)
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])) if is_file else None


def relocated(uri: str, new_place: Callable[[Path], Path]) -> str:
    """A SQLite URI with its file elsewhere; any other as it is."""
    file = sqlite_file(uri)
    return sqlite_uri(new_place(file)) + "".join(uri.partition("?")[1:]) if file else uri


def without_password(uri: str) -> str:
    return re.sub(r"(?<=://)([^/:@]*):\S*@", r"\1@", uri)


def with_password(stored: str) -> str:
    """Passwords are never stored; `MLFLOW_TRACKING_URI` supplies one if it names the same store."""
    from_environment = os.environ.get("MLFLOW_TRACKING_URI", "")
    return from_environment if without_password(from_environment) == stored else stored


def is_missing(error: Exception) -> bool:
    return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"


def is_server(uri: str) -> bool:
    return urlsplit(uri).scheme in ("http", "https")


def curves_url(server: str, experiment_id: str, run_id: str) -> str:
    page = f"experiments/{experiment_id}/runs/{run_id}/model-metrics"
    return f"{without_password(server).rstrip('/')}/#/{page}{TRAINING_VIEW}"


def quiet_mlflow() -> None:
    """Call it before importing MLflow."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if "mlflow" not in sys.modules:
        logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())


def retrying() -> AbstractContextManager[object]:
    """For a question that nobody will ask again. MLflow backs off, and heeds `Retry-After`."""
    quiet_mlflow()
    is_ours = os.environ[_RETRIES] == ENVIRONMENT[_RETRIES]
    return environment(
        {_RETRIES: "3", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"} if is_ours else {}
    )


def connect(uri: str) -> "MlflowClient":
    quiet_mlflow()
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    logging.getLogger("alembic").setLevel(logging.ERROR)
    with _exclusively(uri):
        if (database := sqlite_file(uri)) and not database.exists():
            # MLflow cannot open a file whose tables were half made when a run was killed.
            with tempfile.TemporaryDirectory(prefix=".", dir=database.resolve().parent) as aside:
                MlflowClient(sqlite_uri(made := Path(aside) / "mlflow.db"))
                made.replace(database.resolve())
        try:
            client = MlflowClient(uri)
        except MlflowException as error:
            if "schema" not in str(error):
                raise
            raise _other_schema(uri) from None
        if database:
            moved_store.follow(database.resolve())
    return client


def _other_schema(uri: str) -> InputError:
    shown, version = without_password(uri), importlib.metadata.version("mlflow")
    return InputError(
        f"Another version of MLflow than this one, {version}, has made the store {shown}. "
        "If it was a later one, upgrade MLflow. Otherwise back the store up, and run: "
        f"mlflow db upgrade {shown}"
    )


def experiment_id(client: "MlflowClient", uri: str, name: str) -> str:
    if is_databricks(uri) and not name.startswith("/"):  # There, a name is a workspace's path.
        name = f"/Shared/{name}"
    with _exclusively(uri):
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage == "deleted":  # its name stays taken
                log.warning("Restoring the deleted MLflow experiment '%s' for this run.", name)
                client.restore_experiment(experiment.experiment_id)
            return experiment.experiment_id
        # MLflow's default for a database is ./mlruns, in whatever folder is current.
        database = sqlite_file(uri) or locations.runs_folder() / "mlflow.db"
        artifacts = database.resolve().with_name(moved_store.ARTIFACTS)
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name, None if is_shared(uri) else artifacts.as_uri(), kind)


def _exclusively(uri: str) -> AbstractContextManager[object]:
    """Runs that start together on a new SQLite file would race to create its tables."""
    path = sqlite_file(uri)
    if path is None:
        return nullcontext()
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))
