"""Replaying a minibatch step as a CUDA graph, for as long as that is seen to change nothing.

A step's inputs are gathered into tensors that stay, and its learning rate is a tensor too. So one
capture serves all updates, however long the replay is.
"""

import logging
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from dist_pg.errors import summary
from dist_pg.learning import cuda
from dist_pg.policies.mlp import Scratch

CHECKED_UPDATES = 2  # The second shows whether the graph has kept anything of the first.

log = logging.getLogger(__name__)


class Fuse:
    """A learner's graphs share one. After one of them has failed, all steps run eagerly."""

    is_blown = False

    def blow(self, reason: str) -> None:
        self.is_blown = True
        log.warning("A CUDA graph %s, so the learner goes on without them, more slowly.", reason)


class GraphedStep:
    def __init__(self, state: Sequence[Tensor], fuse: Fuse) -> None:
        """`state` is all that the step changes."""
        self.tables: list[Tensor] = []
        self.rates: list[Tensor] = []
        self.scratch: Scratch = {}  # The graph writes into these, so they must live as long.
        self._state, self._fuse = state, fuse
        self._updates = 0  # that this capture has served, with the present one
        self._key: Hashable = None
        self._replay: cuda.Work | None = None

    def begin_update(
        self,
        tables: Sequence[Tensor],
        rows: int,
        rates: Sequence[float | Tensor],
        constants: Hashable,
    ) -> None:
        """A graph holds its shapes and `constants`, so others need a new one."""
        if self._key != (key := (rows, constants)):
            self._key, self._replay, self.scratch, self._updates = key, None, {}, 0
            self.tables = [table.new_empty(rows, *table.shape[1:]) for table in tables]
            self.rates = [self._state[0].new_zeros((), dtype=torch.float32) for _ in rates]
        self._updates += 1
        for tensor, rate in zip(self.rates, rates, strict=True):
            tensor.fill_(rate)

    def run(self, work: cuda.Work) -> None:
        """`work` takes the step from `tables` and `rates`."""
        if self._fuse.is_blown:
            work()
        elif self._replay is None:
            self._capture(work)
        elif self._updates <= CHECKED_UPDATES:
            self._check(self._replay, work)
        else:
            self._replay()

    def _capture(self, work: cuda.Work) -> None:
        before = self._copy()
        try:
            self._replay = cuda.run_and_capture(work)
        except RuntimeError as error:
            self._fuse.blow(f"could not be captured ({summary(error)})")
            self._put_back(before)
            self.scratch.clear()
            work()

    def _check(self, replay: cuda.Work, work: cuda.Work) -> None:
        """The eager step comes last, so its result is the one that stays."""
        before = self._copy()
        replay()
        replayed = self._copy()
        self._put_back(before)
        work()
        pairs = zip(replayed, self._state, strict=True)
        if not all(torch.allclose(*pair, rtol=1e-4, atol=1e-7, equal_nan=True) for pair in pairs):
            self._fuse.blow("gave another step than the eager one")

    def _copy(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self._state]

    def _put_back(self, copies: list[Tensor]) -> None:
        for tensor, copy in zip(self._state, copies, strict=True):
            tensor.copy_(copy)
