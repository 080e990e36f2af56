"""A checkpoint that answers batches of observations, as an MLflow model does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_pg.errors import InputError
from dist_pg.policies.exported_policy import MEMORY, ExportedPolicy
from dist_pg.storage import checkpoints


class ServedPolicy:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, file: Path) -> None:
        checkpoint = checkpoints.read_file(file)
        self._policy = ExportedPolicy(checkpoint.networks().actor, checkpoint.spaces)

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
            if not _is_batch_of(tensor.shape, like.shape[1:]):
                raise InputError(
                    f"{name} should be a batch of shape {tuple(like.shape[1:])}, "
                    f"and it has the shape {tuple(tensor.shape)}."
                )
            inputs.append(tensor.reshape(-1, *like.shape[1:]))
        outputs = [output.numpy() for output in self._policy(*inputs)]
        named = dict(zip(self._policy.output_names, outputs, strict=True))
        return named if len(outputs) > 1 else outputs[0]


def _is_batch_of(given: Sequence[int], one: Sequence[int]) -> bool:
    """One alone will do too, and axes of length 1 do not count."""
    found, wanted = ([side for side in shape if side != 1] for shape in (given, one))
    return wanted in (found, found[1:])
