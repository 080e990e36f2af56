"""What travels: a `Snapshot` to the workers and a `Batch` back, or an `Episode` to a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

TIME_MAJOR = "observation", "action", "log_prob", "reward", "terminated", "truncated"


@dataclass(frozen=True)
class Snapshot:
    """All that a worker needs to act: the actor's weights and its observation normalizer."""

    version: int
    weights: dict[str, np.ndarray]


@dataclass(frozen=True)
class Batch:
    """What B environments did in T steps under one snapshot. Raw, with no values or advantages.

    A *segment* is a stretch of one column that ends with its episode or with the column.
    `final_observation` has the observation that followed each segment, column after column.
    """

    version: int
    observation: np.ndarray  # [T, B, row], as `spaces/rows.py` lays it out
    action: np.ndarray  # [T, B, action size], unclipped
    log_prob: np.ndarray  # [T, B]
    reward: np.ndarray  # [T, B]
    terminated: np.ndarray  # [T, B]
    truncated: np.ndarray  # [T, B]
    final_observation: np.ndarray  # [segments, row]
    length: np.ndarray  # [B], at least 1; the rest of a column is padding
    memory: np.ndarray  # [B, memory width], the policy's state before the first step

    @property
    def steps(self) -> int:
        return int(self.length.sum())


def joined(batches: Sequence[Batch]) -> list[Batch]:
    """Batches of one version and one length side by side, so that many workers cost as one."""
    groups: dict[tuple[int, int], list[Batch]] = {}
    for batch in batches:
        groups.setdefault((batch.version, len(batch.reward)), []).append(batch)
    return [_side_by_side(group) if group[1:] else group[0] for group in groups.values()]


def _side_by_side(batches: list[Batch]) -> Batch:
    axes = dict.fromkeys(TIME_MAJOR, 1) | dict.fromkeys(
        ("final_observation", "length", "memory"), 0
    )
    arrays = {
        name: np.concatenate([getattr(batch, name) for batch in batches], axis)
        for name, axis in axes.items()
    }
    return Batch(version=batches[0].version, **arrays)


@dataclass(frozen=True)
class Episode:
    """One recorded episode of T steps."""

    observation: Sequence[Any]  # T + 1 of them, as the environment gave them
    action: np.ndarray  # [T, action size], unclipped
    log_prob: np.ndarray | None  # [T]; a dataset from elsewhere may have none
    reward: np.ndarray  # [T]
    terminated: bool  # or else it was cut


@dataclass(frozen=True)
class Delivery:
    """A batch, with what only its worker can know."""

    batch: Batch
    episodes: list[tuple[float, int]]  # return and length of those that ended in the batch
    infos: dict[str, tuple[float, int]]  # the sum and the count of each number in `info`
    busy_seconds: float
    idle_seconds: float  # since the worker's previous batch
    first_age: np.ndarray  # [B], the steps that each column's first episode had taken before
    first_is_shortened: np.ndarray  # [B], whether that episode is to be cut short
    spoiled_episodes: int = 0  # by a NaN or an infinity
    notices: dict[str, str] = field(default_factory=dict)  # The run shows one of each kind.
