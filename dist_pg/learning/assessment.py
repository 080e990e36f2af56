"""What today's networks make of stored observations: the actor's output and the critic's value."""

from typing import NamedTuple

import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.learning.cuda import to_device
from dist_pg.policies import unpacking
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import ActorCritic

_PIXEL_ROWS = 128  # Only so many images are floats at a time.


class Assessment(NamedTuple):
    inputs: Tensor  # as `Actor.prepare` gives them
    critic_inputs: Tensor  # the critic's features, or rows with pixels that its own CNN reads
    output: Tensor
    value: Tensor
    last_memory: Tensor  # after each segment's last step


@torch.no_grad()
def assess(networks: ActorCritic, batch: Batch[Tensor]) -> Assessment:
    actor, observation = networks.actor, batch.observation
    inputs = actor.prepare(observation)
    if actor.memory_width or not unpacking.is_packed(inputs):
        features = actor.features(inputs, Sequences(batch.lengths, batch.memory))
        last_memory = features[last_rows(batch), actor.visible_features :]
        return Assessment(
            inputs, *_through_both(networks, features, observation, batch.elapsed), last_memory
        )

    encodings, outputs, values = [], [], []
    for rows, elapsed in zip(
        observation.split(_PIXEL_ROWS), batch.elapsed.split(_PIXEL_ROWS), strict=True
    ):
        critic_features, output, value = _through_both(
            networks, actor.normalize(rows), rows, elapsed
        )
        encodings += [critic_features] if networks.critic.shares_encoder else []
        outputs.append(output)
        values.append(value)
    critic_inputs = torch.cat(encodings) if encodings else observation
    return Assessment(inputs, critic_inputs, torch.cat(outputs), torch.cat(values), batch.memory)


@torch.no_grad()
def final_values(networks: ActorCritic, batch: Batch[Tensor], last_memory: Tensor) -> Tensor:
    """Of the observation that followed each segment; or 0, if no time is left."""
    size = _PIXEL_ROWS if unpacking.is_packed(batch.final_observation) else len(last_memory)
    columns = batch.final_observation, last_memory, batch.final_elapsed
    values = [
        networks.critic(
            networks.critic_features(networks.actor.step(rows, memory)[0], rows, elapsed)
        )
        for rows, memory, elapsed in zip(*(each.split(size) for each in columns), strict=True)
    ]
    is_out_of_time = batch.truncated[last_rows(batch)] & (batch.final_elapsed >= 1)
    return torch.cat(values).masked_fill_(is_out_of_time, 0)


def last_rows(batch: Batch[Tensor]) -> Tensor:
    """Where each segment ends. Unlike a mask, this needs no answer from the device."""
    return to_device(batch.lengths.cumsum() - 1, batch.reward.device)


def _through_both(
    networks: ActorCritic, features: Tensor, observation: Tensor, elapsed: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The critic's features, the actor's output and the value, with one pass of each encoder."""
    actor, critic = networks.actor, networks.critic
    encoded = actor.encode(features)
    critic_features = critic.features(
        encoded if critic.shares_encoder else features, observation, elapsed
    )
    return critic_features, actor.head(encoded, features), critic(critic_features)
