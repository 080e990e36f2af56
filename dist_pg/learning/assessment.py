"""What today's networks make of stored observations: the actor's output and the critic's value."""

from typing import NamedTuple

import torch
from torch import Tensor

from dist_pg.experience.batch import Batch
from dist_pg.learning.cuda import to_device
from dist_pg.policies import unpacking
from dist_pg.policies.memory import Sequences
from dist_pg.policies.networks import ActorCritic


class Assessment(NamedTuple):
    inputs: Tensor  # as `Actor.prepare` gives them
    critic_inputs: Tensor  # the critic's features, or rows with pixels that its own CNN reads
    output: Tensor
    value: Tensor
    last_memory: Tensor  # after each segment's last step


@torch.no_grad()
def assess(networks: ActorCritic, batch: Batch[Tensor]) -> Assessment:
    actor, critic, observation = networks.actor, networks.critic, batch.observation
    sequences = Sequences(batch.lengths, batch.memory)
    inputs = actor.prepare(observation, sequences)
    encoded = actor.encode_rows(inputs, sequences)
    features, width = encoded.features, encoded.features.shape[1] - actor.memory_width
    last_memory = actor.memory_after(*features[last_rows(batch)].tensor_split([width], 1))

    if critic.encoder and unpacking.is_packed(observation) and not actor.memory_width:
        size, critic_inputs = actor.rows_at_a_time(observation), observation
        parts = zip(observation.split(size), batch.age.split(size), strict=True)
        value = torch.cat([critic(critic.features(actor.normalize(x), x, t), t) for x, t in parts])
    else:
        if critic.encoder:
            features = torch.cat([actor.normalize(observation), features[:, width:]], 1)
        critic_inputs = critic.features(features, observation, batch.age)
        value = critic(critic_inputs, batch.age)
    return Assessment(inputs, critic_inputs, actor.head(encoded), value, last_memory)


@torch.no_grad()
def final_values(networks: ActorCritic, batch: Batch[Tensor], last_memory: Tensor) -> Tensor:
    """Of the observation that followed each segment, as far as the episode counts as going on."""
    size = networks.actor.rows_at_a_time(batch.final_observation)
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
