"""The `index` that each environment gets: small, and shared with no other that is alive."""

from collections.abc import Iterable

from dist_pg.envs.protocol import FIRST_TRAINING_INDEX

_LEAST_RANGE = 1000


class Indices:
    """They go round, so that one is not given out again while its last owner is still closing."""

    def __init__(self, pool: int = 0, pools: int = 1, *, block: int = 1) -> None:
        """Several pools take turns to own a `block` of them, which is all that a worker needs."""
        self._pool, self._pools, self._block = pool, pools, block
        self._next = FIRST_TRAINING_INDEX

    def take(self, count: int, in_use: Iterable[int], *, envs: int) -> range:
        """`count` consecutive ones, for a run with `envs` environments."""
        taken = set(in_use)
        if self._next + count > max(_LEAST_RANGE, 4 * envs):
            self._next = FIRST_TRAINING_INDEX
        while barred := [
            x for x in range(self._next, self._next + count) if x in taken or not self._owns(x)
        ]:
            self._next = barred[-1] + 1
        self._next += count
        return range(self._next - count, self._next)

    def _owns(self, index: int) -> bool:
        return (index - FIRST_TRAINING_INDEX) // self._block % self._pools == self._pool
