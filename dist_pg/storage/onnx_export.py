"""A policy as an ONNX file."""

import logging
import warnings
from pathlib import Path

import torch

from dist_pg.errors import TrainingError, summary
from dist_pg.policies.exported_policy import GUARD, ExportedPolicy
from dist_pg.process.extras import require_extra
from dist_pg.storage.files import write_atomically

# A runtime's error quotes the name of the node that failed.
_REFUSAL = "an input holds a NaN, an infinity, or a value not in its space"


def write(policy: ExportedPolicy, path: Path) -> None:
    require_extra("onnx", "onnx", "onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = policy.example(2)  # a batch of 1 would be taken for a constant
    batch = torch.export.Dim("batch")
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                policy.eval(),
                example,
                input_names=policy.input_names,
                output_names=policy.output_names,
                dynamic_shapes={"inputs": tuple({0: batch} for _ in example)},
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            raise TrainingError(f"torch cannot export this network: {summary(cause)}") from None
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
        if node.op_type == "Gather" and node.input[0] == GUARD:
            node.name = _REFUSAL
    write_atomically(path, model.SerializeToString())
