"""What a finished run leaves beside its checkpoints: the MLflow model and a plot of its weights."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dist_pg.errors import summary
from dist_pg.storage import plots
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import mlflow_model

log = logging.getLogger(__name__)


def save(checkpoint: Checkpoint, folder: RunFolder, module_folders: Sequence[str]) -> None:
    for name in checkpoint.learning:
        own, suffix = checkpoint.only(name), f"-{name}" if checkpoint.named_policies else ""
        with _optional("plot of its weights"):
            sums = {key: each.numpy() for key, each in own.state.part("profile").items()}
            plots.draw_weights(sums, folder.artifacts / f"plots/weights{suffix}.png")
        with _optional("MLflow model"):
            mlflow_model.save(checkpoint, name, module_folders, folder.artifacts / f"model{suffix}")


@contextmanager
def _optional(artifact: str) -> Iterator[None]:
    """The policy is in the checkpoint, so the run has not failed."""
    try:
        yield
    except Exception as error:
        log.warning("This run gets no %s: %s", artifact, summary(error))
