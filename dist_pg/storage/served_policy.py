"""A checkpoint that answers batches of observations, as an MLflow model does."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dist_pg.errors import InputError
from dist_pg.policies.exported_policy import MEMORY, NEXT_MEMORY
from dist_pg.policies.loaded_policy import checked_output
from dist_pg.process.caller_state import new_seed
from dist_pg.spaces.leaves import assemble
from dist_pg.storage import checkpoints, network_code, served_inputs

CODE_FILE = "code.zip"  # beside the checkpoint


class ServedPolicy:
    """What `mlflow.pyfunc.load_model` wraps."""

    def __init__(self, file: Path) -> None:
        checkpoint = network_code.from_zip(checkpoints.read_file(file), file.with_name(CODE_FILE))
        self._actor, self._spaces = checkpoint.networks().actor, checkpoint.spaces.of_actor
        self._generator = torch.Generator().manual_seed(new_seed())
        self._shapes = {leaf.name: leaf.shape for leaf in self._spaces.observations.leaves}
        if self._actor.memory_width:
            self._shapes[MEMORY] = (self._actor.memory_width,)

    @torch.no_grad()
    def predict(self, model_input: Any, params: Any = None) -> Any:
        """A batch of observations, or batches by input name; likewise the actions."""
        spaces, given = self._spaces, served_inputs.batches(model_input, self._shapes)
        parts = (given[leaf.name] for leaf in spaces.observations.leaves)
        encoded = spaces.observations.encode_batch(assemble(spaces.observation, parts))
        memory = torch.tensor(given.get(MEMORY, np.zeros(0)), dtype=torch.float32)
        if not memory.isfinite().all():
            raise InputError(f"{MEMORY} holds a NaN or an infinity.")
        output, memory = checked_output(self._actor, spaces, encoded, memory)
        actions = spaces.actions.decode_stacked(self._actor.served(output, self._generator).numpy())
        named = {leaf.name: leaf.pick(actions) for leaf in spaces.actions.leaves}
        if MEMORY in given:
            named[NEXT_MEMORY] = memory.numpy()
        return named if len(named) > 1 else next(iter(named.values()))
