"""All that the driver counts of deliveries. It is small, however large their batches are."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dist_pg.config import Config
from dist_pg.experience.delivery import Delivery
from dist_pg.progress import life_table

RECENT_EPISODES = 32
# With more environments, the recent episodes took too long to describe the recent policy.
MOST_ENVS_FOR_EPISODES = 64


def needs_life_table(config: Config) -> bool:
    return config.parallel_envs > MOST_ENVS_FOR_EPISODES and not config.sampling.whole_episodes


@dataclass(frozen=True)
class Receipt:
    """The fields with no comment are as in a `Delivery`."""

    is_accepted: bool  # Otherwise its steps came too late, and were dropped.
    deliveries: int
    steps: int
    episode_count: int
    episodes: list[tuple[float, int, int]]  # the last ones' return, length and revision
    steps_by_age: np.ndarray  # as in life_table.py, if the run needs that
    revision: int
    oldest_revision: int  # under which any of its episodes began
    infos: dict[str, tuple[float, int]]
    busy_seconds: float
    idle_seconds: float
    matches: list[tuple[int, float]]
    spoiled_episodes: int
    notices: dict[str, str]

    @classmethod
    def of(cls, delivery: Delivery, config: Config, *, is_accepted: bool) -> "Receipt":
        ended = zip(delivery.episodes, delivery.episode_revisions, strict=True)
        by_age = needs_life_table(config)
        return cls(
            is_accepted=is_accepted,
            deliveries=1,
            steps=delivery.steps,
            episode_count=len(delivery.episodes),
            episodes=[(*episode, revision) for episode, revision in ended],
            steps_by_age=life_table.table_of_steps(delivery) if by_age else life_table.NO_STEPS,
            revision=delivery.revision,
            oldest_revision=min([delivery.revision, *delivery.episode_revisions]),
            infos=delivery.infos,
            busy_seconds=delivery.busy_seconds,
            idle_seconds=delivery.idle_seconds,
            matches=delivery.matches,
            spoiled_episodes=delivery.spoiled_episodes,
            notices=delivery.notices,
        )


def merged(receipts: Sequence[Receipt]) -> list[Receipt]:
    """One for each kind that the meter tells apart, so that many workers cost the driver as one."""
    kinds = defaultdict(list)
    for each in receipts:
        kinds[each.is_accepted, each.revision, each.oldest_revision].append(each)
    return [_sum(kind) for kind in kinds.values()]


def _sum(receipts: Sequence[Receipt]) -> Receipt:
    infos: dict[str, tuple[float, int]] = {}
    for name, (total, count) in (item for each in receipts for item in each.infos.items()):
        earlier_total, earlier_count = infos.get(name, (0, 0))
        infos[name] = earlier_total + total, earlier_count + count
    return Receipt(
        is_accepted=receipts[0].is_accepted,
        deliveries=sum(each.deliveries for each in receipts),
        steps=sum(each.steps for each in receipts),
        episode_count=sum(each.episode_count for each in receipts),
        episodes=[episode for each in receipts for episode in each.episodes][-RECENT_EPISODES:],
        steps_by_age=life_table.summed(np.concatenate([each.steps_by_age for each in receipts])),
        revision=receipts[0].revision,
        oldest_revision=receipts[0].oldest_revision,
        infos=infos,
        busy_seconds=sum(each.busy_seconds for each in receipts),
        idle_seconds=sum(each.idle_seconds for each in receipts),
        matches=[match for each in receipts for match in each.matches],
        spoiled_episodes=sum(each.spoiled_episodes for each in receipts),
        notices={kind: text for each in receipts for kind, text in each.notices.items()},
    )
