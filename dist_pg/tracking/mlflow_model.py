"""A policy as an MLflow model. No pickle: a checkpoint, and the code that reads it."""

import importlib.metadata
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_pg.errors import InputError
from dist_pg.policies.exported_policy import ExportedPolicy
from dist_pg.process import user_code
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.served_policy import CODE_FILE
from dist_pg.tracking import model_code, registry, store

_NEEDS = ("filelock", "gymnasium", "numpy", "pydantic", "ruamel.yaml", "safetensors", "torch")
_LOADER = "dist_pg_model_loader"


def save(whole: Checkpoint, policy: str | None, module_folders: Sequence[str], path: Path) -> None:
    """`policy` names one of several."""
    checkpoint = whole.only(policy)
    network = checkpoint.config.policy.network or ""
    if not user_code.is_importable(network):
        raise InputError("policy.network has no import path. Move the class into a module.")
    store.quiet_mlflow()
    import mlflow  # Unlike importing a part, this waits for a tracker that is importing it too.

    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in _NEEDS}
    with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*input example was not provided")
        data, loader = Path(temporary) / "policy", Path(temporary) / f"{_LOADER}.py"
        data.mkdir()
        shutil.copy(Path(__file__).with_name("model_loader.py"), loader)
        checkpoints.write(checkpoint, data / "policy.safetensors")
        if whole.named_policies or whole.league:
            checkpoints.write(whole, data / registry.WHOLE_CHECKPOINT)  # for `models:/` as a run
        model_code.write_zip(network, module_folders, data / CODE_FILE)
        mlflow.pyfunc.save_model(
            saved := f"{temporary}/model",
            loader_module=_LOADER,
            data_path=str(data),
            code_paths=[str(loader)],
            **_described(checkpoint),
            pip_requirements=[f"{name}=={version}" for name, version in versions.items()],
        )
        shutil.rmtree(path, ignore_errors=True)
        shutil.move(saved, path)


def _described(checkpoint: Checkpoint) -> dict[str, Any]:
    """MLflow would refuse float64 for a float32 input, and the other way round. So the signature
    leaves the inputs' types open, which takes their shapes along; the metadata has those."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType

    policy = ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces)
    inputs = dict(zip(policy.input_names, policy.example(1), strict=True))
    with torch.no_grad():
        outputs = dict(zip(policy.output_names, policy(*inputs.values()), strict=True))
    taken: list[Any] = [ColSpec(AnyType(), name) for name in inputs]
    if len(inputs) == 1:  # Columns would refuse a plain array.
        taken = [TensorSpec(np.dtype(object), (-1,), *inputs)]
    given = [
        TensorSpec(each.numpy().dtype, (-1, *each.shape[1:]), name if len(outputs) > 1 else None)
        for name, each in outputs.items()
    ]
    return {
        "signature": ModelSignature(Schema([*taken]), Schema([*given])),
        "metadata": {"input_shapes": {name: [-1, *x.shape[1:]] for name, x in inputs.items()}},
    }
