"""How a vector environment resets, where it does not say: found out by playing it.

Each way of resetting says where, after an end, the next episode begins. What is seen from there on
must then be like what is seen after `reset`, and the ways for which it is not are ruled out.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from dist_pg.envs.task import Mode
from dist_pg.envs.vector_simulator import Simulator, reported_finals
from dist_pg.errors import InputError
from dist_pg.spaces import Spaces
from dist_pg.spaces.random_actions import random_actions

_SECONDS = 20.0
_LONGEST_EPISODE = 10_000
_LEAST_EPISODES, _MOST_EPISODES = 64, 1024
_MOST_FEATURES = 512
_CHANCE_OF_ERROR = 1e-4  # of ruling out the true way


class _Lanes(NamedTuple):
    """A row for each lane that has ended an episode. A step's row is its reward, whether it ended
    an episode, and the features after it."""

    start: np.ndarray  # the features after `reset`
    first_step: np.ndarray
    length: np.ndarray
    last_step: np.ndarray
    next_step: np.ndarray
    gap: np.ndarray  # the steps from that end to the next; infinite if none came


class _Shown(Exception):
    """The simulator has left no doubt."""

    def __init__(self, mode: AutoresetMode) -> None:
        self.mode = mode


def found_by_trial(simulator: Simulator, spaces: Spaces) -> Mode:
    deadline, rounds = time.monotonic() + _SECONDS, list[_Lanes]()
    episodes, possible = 0, set[AutoresetMode]()
    while episodes < _MOST_EPISODES and time.monotonic() < deadline:
        try:
            rounds.append(_play(simulator, spaces, len(rounds), deadline))
        except _Shown as shown:
            return shown.mode
        lanes = _Lanes(*map(np.concatenate, zip(*rounds, strict=True)))
        if not (episodes := len(lanes.length)):
            return "no end seen"
        possible = _not_ruled_out(lanes)
        if len(possible) < 2 and episodes >= _LEAST_EPISODES:
            break
    has_stayed_ended = lanes.next_step[:, 1].all() or np.isinf(lanes.gap).all()
    if possible and has_stayed_ended and not lanes.first_step[:, 1].any():
        return "unclear"  # A slow simulator has ended too few episodes to rule those ways out.
    if len(possible) == 1:
        return possible.pop()
    if possible and lanes.next_step[:, 0].any():  # A step that only resets pays nothing.
        return AutoresetMode.SAME_STEP
    if not possible and has_stayed_ended and _resets_by_mask(simulator, spaces):
        return AutoresetMode.DISABLED
    return "unclear"


def unknown() -> InputError:
    return InputError(
        "The vector environment does not say how it resets, and a trial did not tell. Set "
        'metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode.'
    )


def _play(simulator: Simulator, spaces: Spaces, number: int, deadline: float) -> _Lanes:
    """From a `reset`, until each lane has ended twice."""
    count, generator = simulator.count, np.random.default_rng(number)
    columns = np.linspace(0, spaces.features - 1, min(spaces.features, _MOST_FEATURES), dtype=int)
    seen = spaces.observations.encode_batch(simulator.reset(seed=number * count)[0])
    start, (first_step, last_step, next_step) = (
        seen[:, columns],
        np.zeros((3, count, len(columns) + 2)),
    )
    first_end, second_end = np.full((2, count), np.inf)
    for clock in range(1, 2 * _LONGEST_EPISODE):
        action = spaces.actions.decode_stacked(random_actions(spaces, seen, generator))
        try:
            raw, reward, terminated, truncated, info = simulator.step(action)
        except Exception as error:
            is_after_an_end = (first_end == clock - 1).any() and not isinstance(error, InputError)
            if is_after_an_end and _resets_by_mask(simulator, spaces):
                raise _Shown(AutoresetMode.DISABLED) from None
            raise
        seen, ended = spaces.observations.encode_batch(raw), terminated | truncated
        if ended.any() and reported_finals(info) is not None:
            raise _Shown(AutoresetMode.SAME_STEP)
        step = np.column_stack([reward, ended, seen[:, columns]])
        second_end[ended & (first_end < clock) & np.isinf(second_end)] = clock
        first_end[ended & np.isinf(first_end)] = clock
        first_step = step if clock == 1 else first_step
        last_step[first_end == clock] = step[first_end == clock]
        next_step[first_end == clock - 1] = step[first_end == clock - 1]
        is_overdue = clock > 5 * first_end.max() + 10 or time.monotonic() > deadline
        is_endless = clock == _LONGEST_EPISODE and np.isinf(first_end).all()
        if is_overdue or is_endless or np.isfinite(second_end).all():
            break
    kept = first_end < clock
    # A second episode that the trial has cut short says nothing about its length.
    is_unknown = np.isinf(second_end) & (clock <= 2 * first_end + 1)
    gap = np.where(is_unknown, np.nan, second_end - np.where(kept, first_end, 0))
    return _Lanes(
        *(each[kept] for each in (start, first_step, first_end, last_step, next_step, gap))
    )


def _not_ruled_out(lanes: _Lanes) -> set[AutoresetMode]:
    after_reset = np.column_stack([lanes.start, lanes.length, lanes.first_step])
    if_same_step = np.column_stack([lanes.last_step[:, 2:], lanes.gap, lanes.next_step])
    if_next_step = np.column_stack([lanes.next_step[:, 2:], lanes.gap - 1])
    possible = set()
    if _are_alike(after_reset, if_same_step):
        possible.add(AutoresetMode.SAME_STEP)
    if _are_alike(after_reset[:, : if_next_step.shape[1]], if_next_step):
        possible |= set() if lanes.next_step[:, 1].any() else {AutoresetMode.NEXT_STEP}
    return possible


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """A sign test on each column of paired rows, for its level and for its spread."""
    center = np.median(np.nan_to_num(np.concatenate([first, second]), posinf=1e30), axis=0)
    first, second = (np.hstack([each, np.abs(each - center)]) for each in (first, second))
    above, below = (first > second).sum(0), (first < second).sum(0)
    bound = 2 * math.log(2 * first.shape[1] / _CHANCE_OF_ERROR)  # Hoeffding's
    return bool(((above - below) ** 2 <= bound * (above + below)).all())


def _resets_by_mask(simulator: Simulator, spaces: Spaces) -> bool:
    """Whether it can reset its first environment and leave the others as they are."""
    encode, generator = spaces.observations.encode_batch, np.random.default_rng(0)
    try:
        samples = random_actions(spaces, encode(simulator.reset(seed=0)[0]), generator)
        before = encode(simulator.step(spaces.actions.decode_stacked(samples))[0])
        after = encode(simulator.reset(mask=np.arange(simulator.count) == 0)[0])
    except Exception:
        return False
    return np.array_equal(before[1:], after[1:])
