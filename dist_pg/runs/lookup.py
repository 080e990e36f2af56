"""From a `RUN` argument, a folder or an MLflow run id, to the run's folder."""

import re
from pathlib import Path

from dist_pg.errors import InputError
from dist_pg.runs import store
from dist_pg.runs.folder import RunFolder
from dist_pg.runs.tracker import RUN_DIR_TAG


def find(run: str | Path, tracking_uri: str | None = None) -> RunFolder:
    folder = RunFolder(Path(run).expanduser())
    if folder.exists or folder.checkpoints.is_dir():
        return folder
    if not re.fullmatch("[0-9a-f]{32}", str(run)):
        raise InputError(f"'{run}' is neither a run's folder nor an MLflow run id.")

    uri = store.choose_uri(tracking_uri)
    shown, file = store.without_password(uri), store.sqlite_file(uri)
    if uri == store.NONE or (file and not file.exists()):
        raise InputError(f"No MLflow store at {shown} to find run {run} in; give --tracking-uri.")
    client = store.connect(uri)
    from mlflow.exceptions import MlflowException

    try:
        tags = client.get_run(str(run)).data.tags
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            raise InputError(f"MLflow at {shown} has no run {run}.") from None
        raise InputError(f"MLflow at {shown} does not answer ({error.error_code}).") from None
    if RUN_DIR_TAG not in tags:
        raise InputError(f"Run {run} was not trained by dist_pg.")
    folder = RunFolder(Path(tags[RUN_DIR_TAG]))
    if not folder.exists:
        raise InputError(f"Run {run} was in {folder.path}, which is gone; give its new folder.")
    return folder
