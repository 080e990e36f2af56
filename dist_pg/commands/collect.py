"""`collect`: a run's episodes as a dataset."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from dist_pg.commands._stored_run import open_run, task_of
from dist_pg.errors import with_result
from dist_pg.experience.episode import Episode
from dist_pg.progress import display
from dist_pg.sampling.collection import collect_episodes
from dist_pg.storage import datasets, locations
from dist_pg.storage.run_folder import require_unused
from dist_pg.tracking import lookup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Collection:
    dataset: str
    episodes: int
    steps: int
    return_mean: float
    cut_episodes: int  # at `sampling.episode_limit`


@display.notices()
def collect(
    run: str, *, episodes: int, seed: int, out: str | None, tracking_uri: str | None
) -> Collection:
    folder, checkpoint = open_run(run, tracking_uri)
    name = lookup.as_file_name(run) if lookup.is_in_mlflow(run) else folder.path.name
    path = locations.place(out) if out else locations.runs_folder() / "datasets" / f"{name}-v{seed}"
    require_unused(path)
    task, weights = task_of(checkpoint, folder), checkpoint.actor_weights()
    returns, lengths, are_cut = [], [], []

    def counted() -> Iterator[Episode]:
        """After Ctrl-C, the episodes so far still make a dataset."""
        try:
            for episode in collect_episodes(
                weights, task, checkpoint.config, episodes=episodes, seed=seed
            ):
                returns.append(float(episode.reward.sum()))
                lengths.append(len(episode.reward))
                are_cut.append(episode.reached_limit)
                if len(returns) % max(episodes // 10, 1) == 0:
                    log.info("%d/%d episodes  return %.5g", len(returns), episodes, fmean(returns))
                yield episode
        except KeyboardInterrupt:
            if not returns:
                raise

    datasets.write(path.resolve(), task, counted())
    if cut := sum(are_cut):
        limit = checkpoint.config.sampling.episode_limit
        log.warning("%d episodes were cut at sampling.episode_limit, %d steps.", cut, limit)
    result = Collection(str(path.resolve()), len(returns), sum(lengths), fmean(returns), cut)
    if len(returns) < episodes:
        raise with_result(KeyboardInterrupt(), result)
    return result
