"""A policy as an MLflow model. No pickle: a checkpoint, and the code that reads it."""

import importlib.metadata
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_pg import imports
from dist_pg.errors import InputError
from dist_pg.policies.deployed import MEMORY, Deployed
from dist_pg.runs import checkpoints
from dist_pg.runs.checkpoints import Checkpoint

_PACKAGE = Path(__file__).parent.parent
_NEEDS = ("filelock", "gymnasium", "numpy", "pydantic", "ruamel.yaml", "safetensors", "torch")
_LOADER = "dist_pg_model_loader"


def save(checkpoint: Checkpoint, module_folders: Sequence[str], path: Path) -> None:
    import mlflow.pyfunc

    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in _NEEDS}
    with tempfile.TemporaryDirectory() as temporary:
        data, loader = Path(temporary) / "policy", Path(temporary) / f"{_LOADER}.py"
        data.mkdir()
        shutil.copy(Path(__file__).with_name("model_loader.py"), loader)
        checkpoints.write(checkpoint, data / "policy.safetensors")
        _zip_code(checkpoint.config.policy.network or "", module_folders, data / "code.zip")
        shutil.rmtree(path, ignore_errors=True)
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=_LOADER,
            data_path=str(data),
            code_paths=[str(loader)],
            pip_requirements=[f"{name}=={version}" for name, version in versions.items()],
        )


class Served:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, file: Path) -> None:
        checkpoint = checkpoints.read_file(file)
        self._policy = Deployed(checkpoint.agent().actor, checkpoint.spaces)

    @torch.no_grad()
    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A batch of observations, or a dict of batches by input name; likewise the actions."""
        names = self._policy.input_names
        given = model_input if isinstance(model_input, Mapping) else {names[0]: model_input}
        if missing := [name for name in names if name not in given and name != MEMORY]:
            raise InputError(f"The input lacks {', '.join(missing)}.")
        inputs: list[torch.Tensor] = []
        for name, like in zip(names, self._policy.zeros(1), strict=True):
            values = like.expand(len(inputs[0]), -1) if name not in given else given[name]
            tensor = torch.tensor(np.asarray(values)).to(like.dtype)
            if tensor.numel() % like.numel():
                raise InputError(f"{name} should be a batch of shape {tuple(like.shape[1:])}.")
            inputs.append(tensor.reshape(-1, *like.shape[1:]))
        outputs = [output.numpy() for output in self._policy(*inputs)]
        named = dict(zip(self._policy.output_names, outputs, strict=True))
        return named if len(outputs) > 1 else outputs[0]


def _zip_code(network: str, module_folders: Sequence[str], path: Path) -> None:
    """This package, and the module or package of the user's own network."""
    sources = [(_PACKAGE.parent, _PACKAGE.name)]
    if folder := imports.folder_of(network, module_folders):
        sources.append((folder, network.partition(":")[0].partition(".")[0]))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for root, name in sources:
            for file in [*root.glob(f"{name}.py"), *root.glob(f"{name}/**/*.py")]:
                archive.write(file, file.relative_to(root))
