"""`export`: a run's policy as an ONNX file."""

from dataclasses import dataclass

from dist_pg.commands._stored_run import open_run, output_file
from dist_pg.policies.exported_policy import ExportedPolicy
from dist_pg.progress import display
from dist_pg.storage import onnx_export


@dataclass(frozen=True)
class Export:
    path: str
    inputs: list[str]
    outputs: list[str]


@display.notices()
def export(
    run: str, *, policy: str | None, out: str | None, best: bool, tracking_uri: str | None
) -> Export:
    folder, checkpoint = open_run(run, tracking_uri, best)
    checkpoint, stem = checkpoint.only(policy), "best" if best else "policy"
    path = output_file(folder.path / f"{stem}{f'-{policy}' if policy else ''}.onnx", out, run)
    exported = ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces)
    onnx_export.write(exported, path)
    return Export(str(path), exported.input_names, exported.output_names)
