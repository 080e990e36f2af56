"""Using a trained run: loading, evaluating, filming and exporting its policy."""

import os
from dataclasses import dataclass
from pathlib import Path

from dist_pg import imports
from dist_pg.envs import task as tasks
from dist_pg.errors import TrainingError
from dist_pg.evaluation import online, video
from dist_pg.launch.settings import find_task
from dist_pg.policies.acting import Player
from dist_pg.policies.deployed import Deployed
from dist_pg.policies.policy import Policy
from dist_pg.progress import display
from dist_pg.runs import checkpoints, home, lookup, onnx_export, store
from dist_pg.runs.checkpoints import Checkpoint
from dist_pg.runs.files import require_new_file
from dist_pg.runs.folder import RunFolder

_RECORDING_SECONDS = 3600


@dataclass(frozen=True)
class Video:
    path: str
    frames: int
    run_id: str | None  # the MLflow run that has it too


@dataclass(frozen=True)
class Export:
    path: str
    inputs: list[str]
    outputs: list[str]


def load(
    run: str | os.PathLike[str], *, best: bool = False, tracking_uri: str | None = None
) -> Policy:
    """A run's newest policy, or its best in evaluation, on the CPU. `run` is a folder or an id."""
    checkpoint = open_run(os.fspath(run), tracking_uri, best)[1]
    return Policy(checkpoint.agent(), checkpoint.spaces)


@display.notices()
def evaluate(
    run: str, *, episodes: int, seed: int, tracking_uri: str | None, best: bool = False
) -> online.Evaluation:
    folder, checkpoint = open_run(run, tracking_uri, best)
    return online.evaluate(
        Policy(checkpoint.agent(), checkpoint.spaces),
        task_of(checkpoint, folder),
        episodes=episodes,
        seed=seed,
        episode_limit=checkpoint.config.sampling.episode_limit,
    )


@display.notices()
def record(
    run: str, *, steps: int, seed: int, out: str | None, best: bool, tracking_uri: str | None
) -> Video:
    folder, checkpoint = open_run(run, tracking_uri, best)
    path = _output(folder.video_file(checkpoint.state.env_steps), out, run)
    player = Player(checkpoint.snapshot(), checkpoint.spaces, checkpoint.config.policy)
    task = task_of(checkpoint, folder)
    try:
        frames = video.record(
            player, task, path, steps=steps, seed=seed, timeout=_RECORDING_SECONDS
        )
    except TrainingError as error:
        raise TrainingError(f"No video: {error}") from None
    link, stored = folder.read_link(), folder.read_record().tracking_uri
    if not (link and link.run_id):
        return Video(str(path), frames, None)
    uri = store.choose_uri(
        tracking_uri or (None if lookup.is_run_id(run) else store.with_password(stored))
    )
    with lookup.asking(
        store.without_password(uri), f"has no run {link.run_id}; the video is {path}"
    ):
        store.connect(uri).log_artifact(link.run_id, str(path), "videos")
    return Video(str(path), frames, link.run_id)


@display.notices()
def export(run: str, *, out: str | None, best: bool, tracking_uri: str | None) -> Export:
    folder, checkpoint = open_run(run, tracking_uri, best)
    path = _output(folder.path / ("best.onnx" if best else "policy.onnx"), out, run)
    policy = Deployed(checkpoint.agent().actor, checkpoint.spaces)
    onnx_export.write(policy, path)
    return Export(str(path), policy.input_names, policy.output_names)


def open_run(
    run: str, tracking_uri: str | None, best: bool = False
) -> tuple[RunFolder, Checkpoint]:
    folder = lookup.find(run, tracking_uri)
    checkpoint = checkpoints.read_best(folder) if best else checkpoints.read_newest(folder)
    if network := checkpoint.config.policy.network:
        with imports.importing_from([*folder.read_record().module_folders, "."]):
            imports.named(network)
    return folder, checkpoint


def task_of(checkpoint: Checkpoint, folder: RunFolder) -> tasks.Task:
    """The run's environment as it is today, which must still have the spaces it had."""
    config = checkpoint.config
    task = find_task(config, folder.read_record().module_folders)
    checkpoint.spaces.require_same(task.spaces, ours="the run", theirs=config.env)
    return task


def _output(default: Path, out: str | None, run: str) -> Path:
    """A file that the user names is never overwritten. A run known by id may have no folder."""
    if out:
        return require_new_file(home.place(out)).resolve()
    path = home.runs_folder() / f"{run}-{default.name}" if lookup.is_run_id(run) else default
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.resolve()
