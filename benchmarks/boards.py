"""Judges of a policy of PettingZoo's board games, which know the rules by themselves.

A board is `[rows, columns]`: 1 for the mover's stones, -1 for the other's, and 0 where it is empty.
"""

import functools
from collections import Counter

import numpy as np

import dist_pg


def seen(board: np.ndarray, is_allowed: np.ndarray) -> dict[str, np.ndarray]:
    planes = np.stack([board == 1, board == -1], -1)
    return {"observation": planes.astype(np.int8), "action_mask": is_allowed.astype(np.int8)}


@functools.cache
def _lines(shape: tuple[int, int], length: int) -> np.ndarray:
    lines = [
        [(row + step * down, column + step * right) for step in range(length)]
        for row, column in np.ndindex(shape)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    inside = [line for line in lines if all(0 <= line[-1][axis] < shape[axis] for axis in (0, 1))]
    return np.array([[row * shape[1] + column for row, column in line] for line in inside])


def _has_lost(board: np.ndarray, length: int) -> bool:
    """Whether the one who is to move has."""
    return bool((board.ravel()[_lines(board.shape, length)].sum(1) == -length).any())


def losing_ends(policy: dist_pg.Policy) -> int:
    """In tic-tac-toe: the lost boards that any opponent and any draws of the policy can reach."""

    @functools.cache
    def lost(cells: tuple[int, ...], is_ours: bool) -> frozenset:
        board = np.array(cells)
        if _has_lost(board.reshape(3, 3), 3):
            return frozenset([cells] if is_ours else [])
        is_played = board == 0
        if is_ours and is_played.any():
            is_played = policy.probabilities(seen(board.reshape(3, 3), is_played)) > 0
        after = (tuple(-board - (np.arange(9) == move)) for move in np.flatnonzero(is_played))
        return frozenset().union(*(lost(each, not is_ours) for each in after))

    return len(lost((0,) * 9, True) | lost((0,) * 9, False))


def _dropped(board: np.ndarray, column: int) -> np.ndarray:
    """In connect four, as the next mover sees it."""
    after = -board
    after[np.flatnonzero(board[:, column] == 0)[-1], column] = -1
    return after


def _minimax(board: np.ndarray, depth: int) -> int:
    if _has_lost(board, 4):
        return -1
    columns = np.flatnonzero(board[0] == 0) if depth else []
    return max((-_minimax(_dropped(board, each), depth - 1) for each in columns), default=0)


def against_minimax(policy: dist_pg.Policy, depth: int, games: int) -> Counter:
    """In connect four, with random ties, so a depth of 0 is a random player. Seats alternate."""
    generator, outcomes = np.random.default_rng(0), Counter()
    policy.reset(seed=0)
    for game in range(games):
        board, is_ours = np.zeros((6, 7), int), game % 2 == 0
        while not _has_lost(board, 4) and (columns := np.flatnonzero(board[0] == 0)).size:
            if is_ours:
                column = policy.act(seen(board, board[0] == 0))
            else:
                values = np.array(
                    [depth and -_minimax(_dropped(board, x), depth - 1) for x in columns]
                )
                column = generator.choice(columns[values == values.max()])
            board, is_ours = _dropped(board, column), not is_ours
        outcomes["draw" if not _has_lost(board, 4) else "loss" if is_ours else "win"] += 1
    return outcomes
