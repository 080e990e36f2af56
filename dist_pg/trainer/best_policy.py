"""A run's best policy. It gives way only to one that did as well on the very same task."""

import dataclasses
import logging
from typing import Any

from dist_pg.config import Config
from dist_pg.config.layers import merge
from dist_pg.errors import InputError
from dist_pg.policies.player import Cast
from dist_pg.storage import checkpoints
from dist_pg.storage.checkpoints import Checkpoint
from dist_pg.storage.files import unused
from dist_pg.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


def evaluated_attributes(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.callback_data.attributes_besides(checkpoint.config.evaluation.env_kwargs)


class BestPolicy:
    """The file itself says what it scored, since a crash can lose the run's other records."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._kept: Checkpoint | None = None
        self._score: float | None = None
        self._scored_under: object = None
        try:
            self._kept = kept = checkpoints.read_best(folder)
        except InputError:  # There is none, or it is damaged.
            return
        if not kept.callback_data.env_attributes:  # Not every release evaluated with those.
            self._score, self._scored_under = kept.totals.best_return, _conditions(kept)

    def rival_of(self, challenger: Checkpoint) -> Cast | None:
        """The best policy, if it has yet to play under the challenger's conditions."""
        has_played = self._score is not None and self._scored_under == _conditions(challenger)
        if self._kept is None or has_played or challenger.league:
            return None
        return dataclasses.replace(challenger, state=self._kept.state).cast()

    def offer(self, challenger: Checkpoint, earned: float, rivals_score: float | None) -> float:
        """Returns the best score: a return, or with a league a rating. `rivals_score` is None if
        there was no rival, or it failed."""
        score = challenger.league.rating if challenger.league else earned
        if challenger.league and self._kept and not self._kept.league:
            self._score = None
        if self.rival_of(challenger):
            self._score = rivals_score
        self._scored_under = _conditions(challenger)
        if self._score is not None and score < self._score:
            return self._score
        if (kept := self._kept) and (
            self._score is None or _environment(kept.config) != _environment(challenger.config)
        ):
            self._set_aside(kept)
        totals = dataclasses.replace(challenger.totals, best_return=score, evaluation_return=earned)
        self._kept, self._score = dataclasses.replace(challenger, totals=totals), score
        checkpoints.write(self._kept, self._folder.best_file)
        return score

    def _set_aside(self, kept: Checkpoint) -> None:
        """As a run's folder of its own, which every command opens."""
        place = self._folder.artifacts / "earlier_best" / f"step-{kept.state.env_steps}"
        aside, manifest = RunFolder(unused(place)), self._folder.read_manifest()
        aside.path.mkdir(parents=True)
        checkpoints.save(kept, aside)
        aside.write_manifest(manifest.model_copy(update={"status": "FINISHED", "run_dir": None}))
        log.info("The best policy of the earlier task is kept as the run %s", aside.path)


def _environment(config: Config) -> object:
    return merge(config.env_kwargs, config.evaluation.env_kwargs), config.cluster.env_vars


def _conditions(checkpoint: Checkpoint) -> object:
    config = checkpoint.config
    lengths = config.evaluation.episodes, config.sampling.episode_limit
    return _environment(config), evaluated_attributes(checkpoint), lengths, bool(checkpoint.league)
