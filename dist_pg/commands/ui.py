"""`ui`: MLflow's UI on a local store."""

import secrets
import socket
import sys
from contextlib import suppress

from dist_pg.errors import InputError
from dist_pg.tracking import lookup, private_ui, store

_HOST = "127.0.0.1"


def ui(run: str | None, tracking_uri: str | None, port: int) -> None:
    uri, run_id = _store_and_run_id(run, tracking_uri)
    file = store.sqlite_file(uri)
    if store.is_server(uri):
        raise InputError(f"These runs are on a server; open {_link(uri, uri, run_id)}")
    if uri == store.NONE or (file and not file.exists()):
        raise InputError(f"No runs in {file or uri}; train first, or give --tracking-uri.")
    try:
        listener = socket.create_server((_HOST, port))
    except OSError:
        raise InputError(f"Port {port} is in use; choose another with --port.") from None
    with listener, suppress(KeyboardInterrupt):
        token = secrets.token_hex(24)
        url = _link(f"http://{_HOST}:{port}", uri, run_id).replace("/#", f"/?token={token}#", 1)
        print(f"MLflow's UI is starting at {url}", file=sys.stderr, flush=True)
        private_ui.serve(uri, listener, token)


def _store_and_run_id(run: str | None, tracking_uri: str | None) -> tuple[str, str | None]:
    if run is None or lookup.is_in_mlflow(run):
        return store.choose_uri(tracking_uri), run
    folder = lookup.find(run, tracking_uri)
    if not ((link := folder.read_link()) and link.run_id):
        raise InputError(
            f"{run} is not in MLflow. `dist-pg resume {run} --tracking-uri URI` sends it."
        )
    return lookup.store_of(run, folder, tracking_uri), link.run_id


def _link(server: str, uri: str, run_id: str | None) -> str:
    """To the run's curves, or to those of the run that began last."""
    run = lookup.in_mlflow(run_id, uri) if run_id else lookup.newest(uri)
    if run is None:
        return f"{store.without_password(server)}/#/experiments{store.TRAINING_VIEW}"
    return store.curves_url(server, run.run.info.experiment_id, run.id)
