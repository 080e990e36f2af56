"""Using a trained run: loading its policy and evaluating it."""

import os

from dist_pg.envs import task as tasks
from dist_pg.evaluation import online
from dist_pg.launch.settings import find_task
from dist_pg.policies.policy import Policy
from dist_pg.progress import display
from dist_pg.runs import checkpoints, lookup
from dist_pg.runs.checkpoints import Checkpoint
from dist_pg.runs.folder import RunFolder


def load(run: str | os.PathLike[str], *, tracking_uri: str | None = None) -> Policy:
    """The policy of a run's newest checkpoint, on the CPU. `run` is a folder or an MLflow id."""
    checkpoint = checkpoints.read_newest(lookup.find(os.fspath(run), tracking_uri))
    return Policy(checkpoint.agent(), checkpoint.spaces)


@display.notices()
def evaluate(run: str, *, episodes: int, seed: int, tracking_uri: str | None) -> online.Evaluation:
    folder = lookup.find(run, tracking_uri)
    checkpoint = checkpoints.read_newest(folder)
    return online.evaluate(
        Policy(checkpoint.agent(), checkpoint.spaces),
        task_of(checkpoint, folder),
        episodes=episodes,
        seed=seed,
        episode_limit=checkpoint.config.sampling.episode_limit,
    )


def task_of(checkpoint: Checkpoint, folder: RunFolder) -> tasks.Task:
    """The run's environment as it is today, which must still have the spaces it had."""
    config = checkpoint.config
    task = find_task(config, folder.read_record().module_folders)
    checkpoint.spaces.require_same(task.spaces, ours="the run", theirs=config.env)
    return task
