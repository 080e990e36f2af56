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
    sequences = Sequences(batch.lengths, batch.memory)
    inputs = actor.prepare(observation, sequences)
    if actor.memory_width or not unpacking.is_packed(inputs):
        features = actor.features(inputs, sequences)
        last_memory = actor.memory_after(features[last_rows(batch)])
        return Assessment(
            inputs, *_through_both(networks, features, observation, batch.age), last_memory
        )

    encodings, outputs, values = [], [], []
    for rows, age in zip(observation.split(_PIXEL_ROWS), batch.age.split(_PIXEL_ROWS), strict=True):
        critic_features, output, value = _through_both(networks, actor.normalize(rows), rows, age)
        encodings += [critic_features] if networks.critic.shares_encoder else []
        outputs.append(output)
        values.append(value)
    critic_inputs = torch.cat(encodings) if encodings else observation
    return Assessment(inputs, critic_inputs, torch.cat(outputs), torch.cat(values), batch.memory)


@torch.no_grad()
def final_values(networks: ActorCritic, batch: Batch[Tensor], last_memory: Tensor) -> Tensor:
    """Of the observation that followed each segment, as far as the episode counts as going on."""
    size = _PIXEL_ROWS if unpacking.is_packed(batch.final_observation) else len(last_memory)
    last = last_rows(batch)
    columns = batch.final_observation, last_memory, batch.age[last] + 1
    values = [
        networks.critic(
            networks.critic_features(networks.actor.step(rows, memory)[0], rows, age), age
        )
        for rows, memory, age in zip(*(each.split(size) for each in columns), strict=True)
    ]
    going_on = networks.critic.level.going_on(columns[-1], batch.truncated[last])
    return torch.cat(values) * going_on.to(values[0].dtype)


def last_rows(batch: Batch[Tensor]) -> Tensor:
    """Where each segment ends. Unlike a mask, this needs no answer from the device."""
    return to_device(batch.lengths.cumsum() - 1, batch.reward.device)


def _through_both(
    networks: ActorCritic, features: Tensor, observation: Tensor, age: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The critic's features, the actor's output and the value, with one pass of each encoder."""
    actor, critic = networks.actor, networks.critic
    encoded = actor.encode(features)
    critic_features = critic.features(
        encoded if critic.shares_encoder else features, observation, age
    )
    return critic_features, actor.head(encoded, features), critic(critic_features, age)
