"""`record`: a video of one episode."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dist_pg.commands._stored_run import evaluation_task_of, open_run, output_file
from dist_pg.errors import TrainingError
from dist_pg.evaluation import video
from dist_pg.progress import display
from dist_pg.storage.files import numbered
from dist_pg.tracking import lookup, store


@dataclass(frozen=True)
class Video:
    path: str
    frames: int
    run_id: str | None  # the MLflow run that has it too


@display.notices()
def record(
    run: str,
    *,
    steps: int,
    seed: int,
    out: str | None,
    best: bool,
    env_kwargs: dict[str, Any],
    tracking_uri: str | None,
) -> Video:
    folder, checkpoint = open_run(run, tracking_uri, best)
    path = output_file(folder.video_file(checkpoint.state.env_steps), out, run)
    cast, task = checkpoint.cast(), evaluation_task_of(checkpoint, folder, env_kwargs)
    timeout = checkpoint.config.sampling.timeout
    try:
        frames = video.film(
            cast, task, path, steps=steps, seed=seed, timeout=timeout, since_progress=True
        )
    except TrainingError as error:
        raise TrainingError(f"No video: {error}") from None
    link = folder.read_link()
    if not (link and link.run_id):
        return Video(str(path), frames, None)
    uri = lookup.store_of(run, folder, tracking_uri)
    with lookup.asking(
        store.without_password(uri), f"has no run {link.run_id}; the video is {path}"
    ):
        _upload(path, store.connect(uri), link.run_id)
    return Video(str(path), frames, link.run_id)


def _upload(path: Path, client: Any, run_id: str) -> None:
    """Under a name that none of the run's videos has."""
    taken = {Path(each.path).name for each in client.list_artifacts(run_id, "videos")}
    name = next(each.name for each in numbered(path) if each.name not in taken)
    with tempfile.TemporaryDirectory() as folder:
        client.log_artifact(run_id, str(shutil.copy(path, Path(folder, name))), "videos")
