"""`export`: a run's policy as an ONNX file, or as a version in MLflow's registry."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from dist_pg.commands._stored_run import open_run, output_file
from dist_pg.errors import InputError
from dist_pg.planning import trust
from dist_pg.policies.exported_policy import ExportedPolicy
from dist_pg.progress import display
from dist_pg.storage import onnx_export
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import lookup, mlflow_model, registry, store


@dataclass(frozen=True)
class Export:
    path: str | None
    inputs: list[str]
    outputs: list[str]
    model: str | None  # as `models:/NAME/VERSION`


@display.notices()
def export(
    run: str,
    *,
    policy: str | None,
    out: str | None,
    best: bool,
    register: str | None,
    tracking_uri: str | None,
) -> Export:
    """With `register`, a file is written only if `out` asks for one."""
    folder, whole = open_run(run, tracking_uri, best)
    checkpoint, stem = whole.only(policy), "best" if best else "policy"
    exported = ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces)
    path = model = None
    if out or register is None:
        path = output_file(folder.path / f"{stem}{f'-{policy}' if policy else ''}.onnx", out, run)
        onnx_export.write(exported, path)
    if register is not None:
        uri = lookup.store_of(run, folder, tracking_uri)
        model = _register(whole, policy, folder, register, uri)
    return Export(str(path) if path else None, exported.input_names, exported.output_names, model)


def _register(
    checkpoint: Checkpoint, policy: str | None, folder: RunFolder, name: str, uri: str
) -> str:
    if not ((link := folder.read_link()) and link.run_id):
        raise InputError(
            f"{folder.path} is not in MLflow. `dist-pg resume` with --tracking-uri sends it."
        )
    run = lookup.in_mlflow(link.run_id, uri)
    deeds = trust.of_network(checkpoint.config.policy.model_dump())
    folders = trust.require(deeds, folder.path, folder.module_folders())
    with tempfile.TemporaryDirectory() as aside:
        mlflow_model.save(checkpoint, policy, [*folders, "."], model := Path(aside, "model"))
        with lookup.asking(store.without_password(uri), f"has no run {run.id}"):
            return registry.register(run.client, run.id, model, name)
