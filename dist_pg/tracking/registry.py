"""MLflow's model registry: `models:/NAME/VERSION` and `models:/NAME@ALIAS`."""

import re
import tempfile
import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from dist_pg.errors import InputError
from dist_pg.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

PREFIX = "models:/"
WHOLE_CHECKPOINT = "run.safetensors"  # in the model of one of several policies
_FORM = re.compile(rf"{PREFIX}(?P<name>[^/]+)(/(?P<version>\d+|latest)|@(?P<alias>[\w-]+))/?")


def is_model(run: str) -> bool:
    return run.startswith(PREFIX)


def run_id_of(client: "MlflowClient", model: str) -> str:
    if not (run_id := _version(client, model).run_id):
        raise InputError(f"{model} does not say which run it came from.")
    return run_id


def download_checkpoint(client: "MlflowClient", model: str, folder: RunFolder) -> None:
    from mlflow.artifacts import download_artifacts

    version = _version(client, model)
    source = client.get_model_version_download_uri(version.name, version.version)
    with tempfile.TemporaryDirectory(dir=folder.path) as aside:
        files = download_artifacts(source, dst_path=aside, tracking_uri=client.tracking_uri)
        found = (Path(files, "data/policy", x) for x in (WHOLE_CHECKPOINT, "policy.safetensors"))
        if not (checkpoint := next(filter(Path.is_file, found), None)):
            raise InputError(f"{model} is no model of dist_pg's.")
        folder.checkpoints.mkdir()
        checkpoint.replace(folder.checkpoints / "step-registered.safetensors")


def register(client: "MlflowClient", run_id: str, model: Path, name: str) -> str:
    """It gets a place of its own among the run's artifacts, which no resume writes over."""
    from mlflow.exceptions import MlflowException

    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":
            raise InputError(f"MLflow refuses the name: {error.message}") from None
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    place = f"registered/{uuid.uuid4().hex[:12]}"
    client.log_artifacts(run_id, str(model), place)
    version = client.create_model_version(name, f"runs:/{run_id}/{place}", run_id)
    return f"{PREFIX}{name}/{version.version}"


def _version(client: "MlflowClient", model: str) -> "ModelVersion":
    from mlflow.exceptions import MlflowException

    if not (parts := _FORM.fullmatch(model)):
        raise InputError(f"'{model}' should be {PREFIX}NAME/VERSION or {PREFIX}NAME@ALIAS.")
    name, alias = parts["name"], parts["alias"] or parts["version"]
    if not (parts["alias"] or alias == "latest"):
        return client.get_model_version(name, parts["version"])
    try:
        return client.get_model_version_by_alias(name, alias)
    except MlflowException as error:
        if error.error_code == "INVALID_PARAMETER_VALUE":  # which it says of an unknown alias
            raise InputError(f"MLflow has no {model}.") from None
        raise
