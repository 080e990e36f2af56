"""Random streams. None occurs twice: not across workers, replacements, resumes or seeds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dist_pg.envs.protocol import SEEDS


@dataclass(frozen=True)
class Seeds:
    seed: int
    attempt: int  # 0 for a new run, and one more at each resume

    def initial_weights(self) -> int:
        return self._draw(0)

    def minibatches(self) -> int:
        return self._draw(1, self.attempt)

    def actions(self, worker: int) -> int:
        return self._draw(2, self.attempt, worker)

    def global_generators(self, worker: int) -> int:
        return self._draw(3, self.attempt, worker)

    def environments(self, worker: int, *, stride: int) -> Iterator[int]:
        """One for each environment that the worker makes. Workers' first ones lie `stride` apart.

        They are consecutive from a random start: many environments take only 31 bits of seed, and
        thousands of independent draws would collide.
        """
        return itertools.count((self._draw(4, self.attempt) + worker * stride) % SEEDS)

    def _draw(self, *key: int) -> int:
        return int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1)[0])
