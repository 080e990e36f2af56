"""A policy as an MLflow model. No pickle: a checkpoint, and the code that reads it."""

import importlib.metadata
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from dist_pg.errors import InputError
from dist_pg.policies.exported_policy import ExportedPolicy
from dist_pg.process import user_code
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.served_policy import CODE_FILE
from dist_pg.tracking import model_code, store

_NEEDS = ("filelock", "gymnasium", "numpy", "pydantic", "ruamel.yaml", "safetensors", "torch")
_LOADER = "dist_pg_model_loader"


def save(
    checkpoint: Checkpoint, module_folders: Sequence[str], path: Path, *, signed: bool = False
) -> None:
    """Databricks registers only models with a signature. One makes MLflow insist on exact types."""
    network = checkpoint.config.policy.network or ""
    if not user_code.is_importable(network):
        raise InputError("policy.network has no import path. Move the class into a module.")
    store.quiet_mlflow()
    import mlflow  # Unlike importing a part, this waits for a tracker that is importing it too.

    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in _NEEDS}
    with tempfile.TemporaryDirectory() as temporary:
        data, loader = Path(temporary) / "policy", Path(temporary) / f"{_LOADER}.py"
        data.mkdir()
        shutil.copy(Path(__file__).with_name("model_loader.py"), loader)
        checkpoints.write(checkpoint, data / "policy.safetensors")
        model_code.write_zip(network, module_folders, data / CODE_FILE)
        mlflow.pyfunc.save_model(
            whole := f"{temporary}/model",
            loader_module=_LOADER,
            data_path=str(data),
            code_paths=[str(loader)],
            signature=_signature(checkpoint) if signed else None,
            pip_requirements=[f"{name}=={version}" for name, version in versions.items()],
        )
        shutil.rmtree(path, ignore_errors=True)
        shutil.move(whole, path)


def _signature(checkpoint: Checkpoint) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    def schema(names: list[str], examples: Sequence[torch.Tensor]) -> Schema:
        specs = [
            TensorSpec(each.numpy().dtype, (-1, *each.shape[1:]), name if names[1:] else None)
            for name, each in zip(names, examples, strict=True)
        ]
        return Schema([*specs])

    policy = ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces)
    inputs = policy.example(1)
    with torch.no_grad():
        outputs = policy(*inputs)
    return ModelSignature(schema(policy.input_names, inputs), schema(policy.output_names, outputs))
