"""A dataset's episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_pg.experience.batch import Batch, from_lanes, joined
from dist_pg.spaces import Spaces


@dataclass(frozen=True)
class Episode:
    """One recorded episode of T steps."""

    observation: Sequence[Any]  # T + 1 of them, as the environment gave them
    action: np.ndarray  # [T, action size], unclipped
    log_prob: np.ndarray | None  # [T]; a dataset from elsewhere may have none
    reward: np.ndarray  # [T]
    terminated: bool  # or else it was cut
    reached_limit: bool = False  # `sampling.episode_limit`, as it was collected


def as_batch(episodes: Sequence[Episode], spaces: Spaces, memory_width: int) -> Batch[np.ndarray]:
    """Each episode is a lane of its own."""
    return joined([_lane(each, spaces, memory_width) for each in episodes], np.concatenate)


def _lane(episode: Episode, spaces: Spaces, memory_width: int) -> Batch[np.ndarray]:
    rows, steps = np.stack([spaces.rows.pack(x) for x in episode.observation]), len(episode.reward)
    log_prob = np.full(steps, np.nan) if episode.log_prob is None else episode.log_prob
    is_last = np.arange(steps)[:, None] == steps - 1
    return from_lanes(
        version=0,
        boxes=spaces.actions.continuous,
        counted=np.ones((steps, 1), bool),
        first_memory=np.zeros((1, memory_width), np.float32),
        final_observation=rows[-1:],
        observation=rows[:-1, None],
        action=episode.action[:, None].astype(np.float32),
        log_prob=log_prob[:, None].astype(np.float32),
        reward=episode.reward[:, None].astype(np.float32),
        terminated=is_last & episode.terminated,
        truncated=is_last & (not episode.terminated),
    )
