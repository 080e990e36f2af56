"""`collect`: a run's episodes as a dataset."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from dist_pg.commands._stored_run import open_run, task_of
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


@display.notices()
def collect(
    run: str, *, episodes: int, seed: int, out: str | None, tracking_uri: str | None
) -> Collection:
    folder, checkpoint = open_run(run, tracking_uri)
    name = run if lookup.is_run_id(run) else folder.path.name
    path = locations.place(out) if out else locations.runs_folder() / "datasets" / f"{name}-v{seed}"
    require_unused(path)
    task, weights = task_of(checkpoint, folder), checkpoint.actor_weights()
    returns, lengths = [], []

    def counted() -> Iterator[Episode]:
        for episode in collect_episodes(
            weights, task, checkpoint.config, episodes=episodes, seed=seed
        ):
            returns.append(float(episode.reward.sum()))
            lengths.append(len(episode.reward))
            if len(returns) % max(episodes // 10, 1) == 0:
                log.info("%d/%d episodes  return %.5g", len(returns), episodes, fmean(returns))
            yield episode

    datasets.write(path.resolve(), task, counted())
    return Collection(str(path.resolve()), episodes, sum(lengths), fmean(returns))
