"""What a run would earn if its policies picked any allowed action with equal chance."""

import time
from collections.abc import Iterator

from dist_pg.evaluation.episodes_played import Actor, Stage, actor_for, random_cast
from dist_pg.evaluation.in_environment import Evaluation, summary
from dist_pg.policies.player import Cast

FEWEST_EPISODES, MOST_EPISODES = 3, 32
_SECONDS = 0.5  # after which the fewest will do


def evaluate(frozen: Cast, stage: Stage) -> Evaluation:
    cast = {**random_cast(stage.task), **frozen}

    def actors() -> Iterator[Actor]:
        deadline = time.monotonic() + _SECONDS
        for episode in range(MOST_EPISODES):
            if episode < FEWEST_EPISODES or time.monotonic() < deadline:
                yield actor_for(cast, stage.task)

    return summary(list(stage.play(actors())), stage)
