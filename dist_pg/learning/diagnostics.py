"""What an update reports: of the replay that it trains on, and of what it did to the policy.

Values stay on the device until `read`, so that a GPU does not wait for the host meanwhile.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dist_pg.estimators.weights import effective_fraction
from dist_pg.experience.batch import Batch
from dist_pg.learning.scoring import Estimates, Scored
from dist_pg.learning.shuffling import own_part, own_segments
from dist_pg.learning.update import Update
from dist_pg.policies.networks import Actor, Critic

_PROBE_ROWS = 1024
NETWORKS_KL = "the KL that the learning rate steers"  # It is not logged.


def of_replay(actor: Actor, scored: Scored, fresh: Batch[Tensor]) -> dict[str, Tensor]:
    whole, share = scored.whole, scored.share
    log_ratio, target = whole.log_ratio, whole.value_target
    measured = {
        "weights/ess": effective_fraction(whole.weight),
        "weights/truncated": whole.capped.float().mean(),
        "weights/max": whole.weight.max(),
        "policy/kl_to_behavior": (log_ratio.expm1() - log_ratio).mean(),
        "policy/entropy": share.mean(actor.distribution.entropy(scored.output).mean()),
        "critic/value": whole.value.mean(),
        "critic/explained_variance": (
            1 - (target - whole.value).var(correction=0) / target.var(correction=0)
        ),
    }
    if (std := actor.distribution.std(scored.output)) is not None:
        measured["policy/std"] = share.mean(std)
    if actor.continuous:
        action, (low, high) = fresh.sent_boxes, actor.action_limits
        measured["policy/clipped_actions"] = ((action < low) | (action > high)).float().mean()
    return measured


def critic_error(critic: Critic, scored: Estimates) -> Tensor:
    """The mean squared error that the update began with, in the units that the critic learns in."""
    return ((scored.value_target - scored.value) / critic.normalizer.scale).square().mean()


def of_update(update: Update) -> dict[str, Tensor]:
    """How far the policy has moved, at evenly spaced steps; or segments, if it needs those."""
    actor, share, batch = update.replay.networks.actor, update.scored.share, update.replay
    # An even stride would meet the same few places of every fragment.
    stride = math.ceil(share.steps / _PROBE_ROWS) | 1
    if actor.needs_segments and batch.sequences:
        probe = own_segments(np.arange(0, len(share.lengths), stride), share, batch.sequences)
    else:
        probe = own_part(np.arange(0, share.steps, stride), share, update.scored.value.device)
    batch, fraction = replace(batch, rows=probe.rows, sequences=probe.sequences), probe.fraction
    output = actor.output_for(batch["inputs"], batch.sequences)
    batch = replace(batch, given_output=output)
    log_q = batch.policy.log_prob(batch["action"]) - batch["reference"]
    held = log_q.clamp(batch["lowest"], batch["highest"])
    is_clipped = (held != log_q) & (batch["advantage"] != 0)
    own = {
        "policy/kl": batch.kl_from_start().mean(),
        NETWORKS_KL: batch.kl_from_start(holding_std=True).mean(),
        "policy/clip_fraction": is_clipped.float().mean(),
        # Less 1, since the mean of `C` over only some steps is noise that would hide the rest.
        "loss/actor": -(batch["coefficient"] * held.expm1()).mean(),
    }
    return dict(zip(own, share.mean(torch.stack(list(own.values())), fraction), strict=True))


def read(measured: dict[str, Tensor], lags: np.ndarray) -> dict[str, float]:
    values = torch.stack(list(measured.values()))
    metrics = dict(zip(measured, values.tolist(), strict=True))
    metrics |= {"lag/mean": float(lags.mean()), "lag/max": int(lags.max())}
    if values.is_cuda:
        metrics["system/gpu_memory_megabytes"] = torch.cuda.memory_reserved(values.device) / 1e6
    return metrics
