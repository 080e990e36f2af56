"""Steps of experience as named columns: the one form that workers, the replay and the loss share.

A *lane* is one environment, or one agent in one. A *segment* is a stretch of a lane that ends with
its episode or with the batch. Segments lie end to end, lane after lane, with no padding. No scan
crosses a segment's end, so fragments of any length, whole episodes and datasets can be joined.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

import numpy as np

MAIN_POLICY = "main"

# NumPy's in a worker, and torch's in the learner.
Array = TypeVar("Array")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Batch(Generic[Array]):
    """Raw, with no values or advantages. Each field of type `Array` is a column.

    To add one, declare it here and fill it in `sampling/recording.py` and `episode.py`. It then
    travels, joins the replay, and reaches the loss under its name.
    """

    # One row for each of N steps.
    observation: Array  # [N, row], as `spaces/rows.py` lays it out
    action: Array  # [N, action size], as the policy drew it: unclipped, and without the drift
    drift: Array  # [N, Box entries], which was added on the way to the simulator
    teacher: Array  # [N, any], its distribution as `NumpyPolicy.parameters` gives it; or empty
    log_prob: Array  # [N], under the behavior policy
    reward: Array  # [N]
    terminated: Array  # [N]
    truncated: Array  # [N], the episode was cut here
    age: Array  # [N], the steps that the episode had taken before
    last: Array  # [N], the segment ends here
    opens_lane: Array  # [N]; lanes are sampled independently of one another
    # One row for each of S segments.
    final_observation: Array  # [S, row], what followed its last step
    memory: Array  # [S, memory width], the policy's state before its first step

    lengths: np.ndarray  # [S]; on the host, so that slicing never waits for a GPU
    version: int  # of the snapshot that sampled it; the oldest, if several did
    time_limit: int | None = None  # where the environment has declared one
    policy: str = MAIN_POLICY

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @property
    def sent_boxes(self) -> Array:
        """The action's Box entries with their drift, before they were clipped."""
        action, drift = cast(Any, self.action), cast(Any, self.drift)
        return action[:, : drift.shape[1]] + drift

    def last_segments(self, count: int) -> "Batch[Array]":
        """A view of so many, at least one."""
        steps, whole = self.lengths[-count:].sum(), cast(Any, self)
        by_segment = {name: getattr(whole, name)[-count:] for name in _BY_SEGMENT}
        return dataclasses.replace(whole.map(lambda column: column[-steps:]), **by_segment)

    def columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in _COLUMNS}

    def map(self, function: Callable[[Array], Other]) -> "Batch[Other]":
        mapped: Any = {name: function(column) for name, column in self.columns().items()}
        return dataclasses.replace(self, **mapped)  # type: ignore[return-value]


_COLUMNS = [field.name for field in dataclasses.fields(Batch) if field.type is Array]
_BY_SEGMENT = "final_observation", "memory", "lengths"


def joined(batches: Sequence[Batch[Array]], concatenate: Callable[[Any], Array]) -> Batch[Array]:
    """A copy of one policy's batches, one after another."""
    columns: Any = {name: concatenate([getattr(x, name) for x in batches]) for name in _COLUMNS}
    return Batch(
        **columns,
        lengths=np.concatenate([batch.lengths for batch in batches]),
        version=min(batch.version for batch in batches),
        time_limit=batches[-1].time_limit,
        policy=batches[0].policy,
    )


def grouped(batches: Sequence[Batch[np.ndarray]]) -> list[Batch[np.ndarray]]:
    """One copy for each policy and version, so that many workers cost as one."""
    groups: dict[tuple[str, int], list[Batch[np.ndarray]]] = {}
    for batch in batches:
        groups.setdefault((batch.policy, batch.version), []).append(batch)
    return [joined(group, np.concatenate) for group in groups.values()]


def from_lanes(
    *,
    version: int,
    counted: np.ndarray,
    first_memory: np.ndarray,
    final_observation: np.ndarray,
    first_age: np.ndarray | None = None,
    boxes: int = 0,
    time_limit: int | None = None,
    policy: str = MAIN_POLICY,
    **by_time: np.ndarray,
) -> Batch[np.ndarray]:
    """From `[T, B, ...]` columns, with only the steps that `counted` marks.

    Steps that do not count lie between episodes. `first_memory` has a row for each of the B lanes,
    and so has `first_age`, the steps that its episode had taken before. With no `drift`, it is 0
    for `boxes` entries.
    """
    lane, time = np.nonzero(counted.T)
    columns: Any = {name: array[time, lane] for name, array in by_time.items()}
    columns.setdefault("drift", np.zeros((len(lane), boxes), np.float32))
    columns.setdefault("teacher", np.zeros((len(lane), 0), np.float32))
    opens_lane = np.diff(lane, prepend=-1) > 0
    last = columns["terminated"] | columns["truncated"] | np.roll(opens_lane, -1)
    lengths = np.diff(np.flatnonzero(last), prepend=-1)
    first = lengths.cumsum() - lengths
    start = (
        np.zeros_like(first) if first_age is None else first_age[lane[first]] * opens_lane[first]
    )
    return Batch(
        **columns,
        age=np.arange(len(last)) + np.repeat(start - first, lengths),
        last=last,
        opens_lane=opens_lane,
        final_observation=final_observation,
        # A segment that does not open its lane opens an episode, with nothing to remember.
        memory=first_memory[lane[first]] * opens_lane[first, None],
        lengths=lengths,
        version=version,
        time_limit=time_limit,
        policy=policy,
    )
