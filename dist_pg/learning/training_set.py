"""The steps that one update trains on: those of guides, then the replay's, with the fresh last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dist_pg.experience.batch import Batch, joined
from dist_pg.experience.blank import blank_batch
from dist_pg.learning import cuda
from dist_pg.learning.share import Share, laid_out
from dist_pg.policies import unpacking
from dist_pg.policies.networks import ActorCritic
from dist_pg.process.ranks import Ranks


@dataclass(frozen=True)
class TrainingSet:
    own: Batch[Tensor]  # this rank's steps, or one blank step
    share: Share
    outline: Batch[Tensor]  # of all ranks' steps, as `Share.outline` gives it
    fresh: Batch[Tensor]  # the end of that, with its actions
    own_fresh_observations: Tensor
    lags: np.ndarray  # of each step but the guides'

    @property
    def guide_steps(self) -> int:
        return self.share.steps - len(self.lags)

    @classmethod
    def of(
        cls,
        guides: Sequence[Batch[Tensor]],
        updates: Sequence[Sequence[Batch[Tensor]]],
        *,
        version: int,
        networks: ActorCritic,
        ranks: Ranks,
    ) -> "TrainingSet":
        """Every rank has drawn the same guides, and has its own batches for each update."""
        device = networks.actor.action_limits.device
        dealt = [[x] if n % ranks.count == ranks.own else [] for n, x in enumerate(guides)]
        parts = [*dealt, *updates]
        share, part, versions, time_limit = laid_out(parts, ranks, device)
        if share.fraction:
            own = joined([batch for batches in parts for batch in batches], _concatenated)
        else:
            own = cuda.batch_on(device, blank_batch(networks.spaces, networks.actor.memory_width))
        outline = replace(share.outline(own), time_limit=time_limit)

        fresh_segments = int((part == len(parts) - 1).sum())
        first_fresh = own.steps - share.own_among_last(fresh_segments)
        fresh = replace(
            outline.last_segments(fresh_segments),
            action=ranks.joined(own.action[first_fresh:]),
            drift=ranks.joined(own.drift[first_fresh:]),
        )
        is_sampled = part >= len(guides)
        lags = np.repeat(version - versions[is_sampled], share.lengths[is_sampled])
        return cls(own, share, outline, fresh, own.observation[first_fresh:], lags)


def _concatenated(parts: list[Tensor]) -> Tensor:
    """Pixels are large, and nothing writes to them, so one batch's are not copied."""
    return parts[0] if len(parts) == 1 and unpacking.is_packed(parts[0]) else torch.cat(parts)
