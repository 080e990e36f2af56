"""What a finished run leaves beside its checkpoints: the MLflow model and a plot of its weights."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from dist_pg.errors import summary
from dist_pg.process import child_process
from dist_pg.storage import plots
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.run_folder import RunFolder
from dist_pg.tracking import mlflow_model

_PLOT_SECONDS = 60.0

log = logging.getLogger(__name__)


def start(
    checkpoint: Checkpoint, folder: RunFolder, module_folders: Sequence[str], *, signed: bool
) -> Callable[[], None]:
    """Returns what finishes them. Another process imports matplotlib and draws meanwhile."""
    sums = {name: each.numpy() for name, each in checkpoint.state.part("profile").items()}
    draw = partial(plots.draw_weights, sums, folder.artifacts / "plots/weights.png")
    thread = ThreadPoolExecutor(1)
    plot = thread.submit(child_process.call, draw, timeout=_PLOT_SECONDS)
    thread.shutdown(wait=False)

    def finish() -> None:
        try:
            mlflow_model.save(checkpoint, module_folders, folder.artifacts / "model", signed=signed)
        finally:
            if error := plot.exception():
                log.warning("This run gets no plot of its weights: %s", summary(error))

    return finish
