"""The replay as it would look in a robot's mirror, for the loss's term `symmetry`."""

import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import Actor
from dist_pg.spaces.mirror import Mirror


class MirrorMaps:
    def __init__(self, mirror: Mirror, device: torch.device) -> None:
        self._observation, self._action = (
            torch.tensor(matrix, dtype=torch.float32, device=device) for matrix in mirror
        )

    def action(self, action: Tensor) -> Tensor:
        return _affine(self._action, action)

    def inputs(self, actor: Actor, batch: Batch[Tensor]) -> Tensor:
        """A history that is laid beside each row is mirrored too. No other memory can be."""
        start = batch.memory
        if actor.memory_width and not actor.needs_segments:
            frames = start.unflatten(1, (-1, actor.visible_features))
            mirrored = actor.normalize(_affine(self._observation, actor.normalizer.restore(frames)))
            start = mirrored.where(frames.any(-1, keepdim=True), 0).flatten(1)
        observation = _affine(self._observation, actor.visible(batch.observation))
        return actor.prepare(observation, Sequences(batch.lengths, start))


def _affine(matrix: Tensor, rows: Tensor) -> Tensor:
    matrix = matrix.to(rows.dtype)
    return rows @ matrix[:-1] + matrix[-1]
