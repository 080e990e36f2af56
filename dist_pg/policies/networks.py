"""The networks that the learner trains: an actor and a critic."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dist_pg.config import PolicyConfig
from dist_pg.experience.snapshot import Weights
from dist_pg.policies import distributions, encoders, unpacking
from dist_pg.policies.architecture import has_encoder, require_small_networks
from dist_pg.policies.byte_images import ByteImages
from dist_pg.policies.constants import IMPOSSIBLE
from dist_pg.policies.gru import GruByHand
from dist_pg.policies.memory import Sequences, histories, unroll
from dist_pg.policies.mlp import Mlp
from dist_pg.policies.normalizer import Normalizer
from dist_pg.policies.value_level import ValueLevel
from dist_pg.process.ranks import ALONE, Ranks
from dist_pg.spaces import Spaces

_REMEMBERED_UPDATES = 50
# So many pixels are floats at a time. On a CPU they then stay in the cache, which halves the time.
_FLOATS_ON_A_CPU, _FLOATS_ON_A_GPU = 2**20, 2**26


class Encoded(NamedTuple):
    features: Tensor  # what the actor's MLP reads, with the memory last
    allowed: Tensor  # the columns of the action's mask, if there is one


class Actor(nn.Module):
    """observation -> `prepare` -> inputs -> `encode_rows` -> `head` -> `distribution`.

    The MLP reads the encoded observation, then the GRU's state, and then the history. The actor has
    no weights for what only the critic reads, which `visible` cuts.
    """

    action_limits: Tensor
    _real_columns: Tensor

    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        super().__init__()
        self._rows, whole, spaces = spaces.rows, spaces, spaces.of_actor
        self.observation_clip, self._gru_width = config.observation_clip, config.memory
        self.is_served_by_sampling = config.serving == "sampled"
        self.visible_features, self._mask = spaces.features, spaces.mask
        self.normalizer = _observation_normalizer(spaces, config)
        self._byte_images = ByteImages(spaces, self.normalizer)
        self.register_buffer("_real_columns", _real_columns(spaces), persistent=False)
        self.encoder = encoders.for_observations(spaces, config)
        width = self.encoder.width if self.encoder else spaces.features
        require_small_networks(whole, config, width)
        self._history_width = (config.history - 1) * width
        self.memory_width = self._gru_width + self._history_width
        self.cell = nn.GRUCell(width, config.memory) if config.memory else None
        self.distribution = distributions.for_actions(spaces, config)
        width += self.memory_width
        self.mlp = _mlp(width, config.hidden, self.distribution.outputs, config, output_gain=0.01)
        # Otherwise `prepare` does all that depends on earlier steps, and rows can be shuffled.
        self.needs_segments = bool(self.cell or (self.encoder and self._history_width))
        self.is_plain_mlp = not (has_encoder(spaces, config) or config.memory)
        self.continuous = spaces.actions.continuous  # the action's leading entries that are real
        self.has_choices = bool(spaces.actions.choices)
        self.register_buffer("action_limits", _action_limits(spaces), persistent=False)

    def forward(self, *inputs: Tensor) -> Tensor:
        raise TypeError("The actor is not called as a whole. In a loss, use batch.policy_at.")

    def visible(self, observation: Tensor) -> Tensor:
        """The actor's part of rows or of encoded observations, in the environment's units."""
        return unpacking.features(observation, self._rows)[..., : self.visible_features]

    def normalize(self, observation: Tensor) -> Tensor:
        clip = self.observation_clip
        return self.normalizer.standardize(self.visible(observation)).clamp_(-clip, clip)

    def prepare(self, observation: Tensor, sequences: Sequences) -> Tensor:
        """What of `encode_rows` no weight changes. Rows with pixels stay as they are."""
        if unpacking.is_packed(observation):
            return observation
        inputs = self.normalize(observation)
        if self.needs_segments or not self._history_width:
            return inputs
        return torch.cat([inputs, histories(inputs, sequences.lengths, sequences.start)], 1)

    def update_normalizer(self, observation: Tensor, ranks: Ranks = ALONE) -> Tensor:
        reals = unpacking.reals(observation, self._rows)[:, : len(self._real_columns)]
        columns = self._real_columns if self._rows.has_pixels else None
        reals, farthest = self.normalizer.without_outliers(reals, columns, ranks)
        self.normalizer.update(reals, columns, ranks)
        if self._rows.has_pixels:
            self._byte_images.follow(observation, self.visible, ranks)
        return farthest

    def step(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """For one observation per environment: it normalized, with what is remembered of the
        episode beside it; and the memory after it."""
        inputs = self.normalize(observation)
        if not self.memory_width:
            return inputs, memory
        encoded = self.encode(inputs)
        remembered = self._recall(encoded, memory)
        return torch.cat([inputs, remembered], 1), self.memory_after(encoded, remembered)

    def output_and_memory(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """For one observation per environment: the MLP's masked output, and the memory after it."""
        is_packed = unpacking.is_packed(observation)
        encoded, allowed = self._encode_each(
            observation if is_packed else self.normalize(observation)
        )
        if not self.memory_width:
            return self.head(Encoded(encoded, allowed)), memory
        remembered = self._recall(encoded, memory)
        output = self.head(Encoded(torch.cat([encoded, remembered], 1), allowed))
        return output, self.memory_after(encoded, remembered)

    def memory_after(self, encoded: Tensor, remembered: Tensor) -> Tensor:
        if not self._history_width:
            return remembered
        kept = remembered[:, self._gru_width + encoded.shape[1] :]
        return torch.cat([remembered[:, : self._gru_width], kept, encoded], 1)

    def encode_rows(
        self, inputs: Tensor, sequences: Sequences | None, gru: GruByHand | None = None
    ) -> Encoded:
        """For whole segments of prepared observations. A given `gru` is ready to go backward."""
        encoded, allowed = self._encode_each(inputs)
        if not self.needs_segments:
            return Encoded(encoded, allowed)
        assert sequences is not None
        parts, lengths = [encoded], sequences.lengths
        state, history = sequences.start.split([self._gru_width, self._history_width], 1)
        if self.cell and encoded.is_cpu and not torch.is_grad_enabled():
            parts.append((gru or GruByHand(self.cell)).forward(encoded, Sequences(lengths, state)))
        elif self.cell:
            parts.append(unroll(self.cell, encoded, Sequences(lengths, state)))
        if self._history_width:
            parts.append(histories(encoded, lengths, history))
        return Encoded(torch.cat(parts, -1), allowed)

    def head(self, encoded: Encoded) -> Tensor:
        return self._only(encoded.allowed, self.mlp(encoded.features))

    def output_for(self, inputs: Tensor, sequences: Sequences | None) -> Tensor:
        return self.head(self.encode_rows(inputs, sequences))

    def rows_at_a_time(self, observation: Tensor) -> int:
        if not unpacking.is_packed(observation):
            return max(len(observation), 1)
        floats = _FLOATS_ON_A_CPU if observation.is_cpu else _FLOATS_ON_A_GPU
        return max(floats // observation.shape[1], 16)

    def served(self, output: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """The action outside training."""
        if self.is_served_by_sampling:
            return self.distribution.served_sample(output, generator)
        return self.distribution.mode(output)

    def masked(self, output: Tensor, features: Tensor) -> Tensor:
        return output if self._mask is None else self._only(features[:, self._mask], output)

    def encode(self, features: Tensor) -> Tensor:
        return self.encoder(features) if self.encoder else features

    def weights(self) -> Weights:
        """As bytes side by side, so that it leaves a GPU in one copy."""
        weights = self.state_dict()
        parts = [each.contiguous().view(-1).view(torch.uint8) for each in weights.values()]
        copies = torch.cat(parts).cpu().split([len(part) for part in parts])
        return {
            name: copy.clone().view(each.dtype).view(each.shape).numpy()
            for (name, each), copy in zip(weights.items(), copies, strict=True)
        }

    def _encode_each(self, inputs: Tensor) -> Encoded:
        mask = self._mask or slice(0)
        if not unpacking.is_packed(inputs):
            return Encoded(self.encode(inputs), inputs[:, mask])
        parts = map(self.normalize, inputs.split(self.rows_at_a_time(inputs)))
        pairs = [(self.encode(part), part[:, mask].clone()) for part in parts]
        return Encoded(*map(torch.cat, zip(*pairs, strict=True)))

    def _recall(self, encoded: Tensor, memory: Tensor) -> Tensor:
        if not self.cell:
            return memory
        state, history = memory[:, : self._gru_width], memory[:, self._gru_width :]
        return torch.cat([self.cell(encoded, state), history], 1)

    def _only(self, allowed: Tensor, output: Tensor) -> Tensor:
        """The logits come last in the output."""
        if self._mask is None:
            return output
        penalty = IMPOSSIBLE * (allowed <= 0).to(output.dtype)
        return output + nn.functional.pad(penalty, (output.shape[1] - penalty.shape[1], 0))


class Critic(nn.Module):
    """Values in units of reward: their `level`, and a network that learns the rest standardized.

    It reads the actor's features, or with a shared encoder what that makes of them, and then
    whatever is for the critic only, with the time last.
    """

    def __init__(self, spaces: Spaces, config: PolicyConfig, actor: Actor) -> None:
        super().__init__()
        self.normalizer, self.level = Normalizer(()), ValueLevel()
        self.shares_encoder = config.shared_encoder
        self.encoder = (
            None if self.shares_encoder else encoders.for_observations(spaces.of_actor, config)
        )
        self._rows, self._clip = spaces.rows, config.observation_clip
        self._own_features = spaces.features - actor.visible_features
        self.own_normalizer = None
        if self._own_features:
            self.own_normalizer = Normalizer((self._own_features,))
        width = actor.encoder.width if actor.encoder else actor.visible_features
        self._sees_time = config.critic_sees_time
        # All values start at exactly 0, which no scale of reward makes large.
        self.mlp = _mlp(
            width + actor.memory_width + self._own_features + self._sees_time,
            config.critic_widths,
            1,
            config,
            output_gain=0,
        )
        self.is_plain_mlp = self.encoder is None

    def features(self, of_actor: Tensor, observation: Tensor, age: Tensor) -> Tensor:
        parts = []
        if self.own_normalizer:
            own = self.own_normalizer.standardize(self._own_part(observation))
            parts.append(own.clamp_(-self._clip, self._clip))
        if self._sees_time:
            parts.append(self.level.clock(age)[:, None].to(of_actor.dtype))
        return torch.cat([of_actor, *parts], 1) if parts else of_actor

    def update_normalizer(self, observation: Tensor, ranks: Ranks = ALONE) -> Tensor:
        if not self.own_normalizer:
            return self.normalizer.scale.new_zeros(())
        own = self._own_part(observation)
        own, farthest = self.own_normalizer.without_outliers(own, ranks=ranks)
        self.own_normalizer.update(own, ranks=ranks)
        return farthest

    def _own_part(self, observation: Tensor) -> Tensor:
        return unpacking.reals(observation, self._rows)[:, -self._own_features :]

    def forward(self, features: Tensor, age: Tensor) -> Tensor:
        rest = self.normalizer.restore(self.standardized(features).squeeze(-1))
        return rest + self.level(age).to(rest.dtype)

    def without_level(self, values: Tensor, age: Tensor) -> Tensor:
        """What the network has to give for these values."""
        return (values - self.level(age)).to(values.dtype)

    def standardized(self, features: Tensor) -> Tensor:
        return self.mlp(self.encoder(features) if self.encoder else features)

    @torch.no_grad()
    def rescale(self, targets: Tensor) -> None:
        """Add the network's targets to its running moments, and undo the change in the last layer
        (PopArt). Old targets fade, since the horizon and the policy change their size."""
        normalizer, (weight, bias) = self.normalizer, self.mlp.layers[-1]
        old_scale, old_level = normalizer.scale.clone(), normalizer.restore(bias)
        has_learned = normalizer.count > 0
        normalizer.count.clamp_(max=_REMEMBERED_UPDATES * len(targets))
        normalizer.update(targets)
        weight *= old_scale / normalizer.scale
        # A critic that has learned nothing yet starts from the targets' mean.
        bias.copy_(normalizer.standardize(old_level).where(has_learned, 0))

    @torch.no_grad()
    def restart(self) -> None:
        """Give 0 everywhere, with no memory of any scale. Hidden layers stay."""
        self.normalizer.forget()
        self.level.reward.zero_()
        for parameter in self.mlp.layers[-1]:
            parameter.zero_()


class ActorCritic(nn.Module):
    def __init__(self, spaces: Spaces, config: PolicyConfig, seed: int) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor = Actor(spaces, config)
            self.critic = Critic(spaces, config, self.actor)
        self.spaces, self.config = spaces, config

    def critic_features(self, features: Tensor, observation: Tensor, age: Tensor) -> Tensor:
        """From the actor's features and the observations behind them."""
        of_actor = self.actor.encode(features) if self.critic.shares_encoder else features
        return self.critic.features(of_actor, observation, age)

    def update_normalizers(self, observation: Tensor, ranks: Ranks = ALONE) -> Tensor:
        """Returns the farthest outlier that they left out, in standard deviations, or 0."""
        farthest = self.actor.update_normalizer(observation, ranks)
        return farthest.maximum(self.critic.update_normalizer(observation, ranks))


def _mlp(
    width: int, hidden: list[int], outputs: int, config: PolicyConfig, *, output_gain: float
) -> Mlp:
    return Mlp(
        width,
        hidden,
        outputs,
        activation=config.activation,
        input_gain=config.input_gain,
        output_gain=output_gain,
    )


def _action_limits(spaces: Spaces) -> Tensor:
    """`[2, continuous]`: the lowest and the highest sample that the environment gets unclipped."""
    actions = spaces.actions
    limits = (np.array([actions.low, actions.high]) - actions.center) / actions.half_width
    return torch.tensor(limits[:, : actions.continuous]).float()


def _real_columns(spaces: Spaces) -> Tensor:
    """Which of the features are not pixels."""
    is_real = np.ones(spaces.features, bool)
    for columns, (is_pixels, _) in zip(
        spaces.observations.columns, spaces.rows.places, strict=True
    ):
        is_real[columns] = not is_pixels
    return torch.tensor(np.flatnonzero(is_real))


def _observation_normalizer(spaces: Spaces, config: PolicyConfig) -> Normalizer:
    """Masks stay as they are. An image's pixels share their units: a convolution needs that, and
    a pixel's own moments would blow up whatever seldom moves."""
    observations = spaces.observations
    normalizer = Normalizer((spaces.features,))
    for leaf, columns in zip(observations.leaves, observations.columns, strict=True):
        if leaf.image_axis is not None and leaf.space.dtype != np.uint8:
            normalizer.pool(columns, leaf.by_channel)
    if spaces.mask:
        normalizer.pin(spaces.mask, shift=0, scale=1)
    return normalizer
