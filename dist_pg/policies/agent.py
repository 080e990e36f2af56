"""The networks that the learner trains: an actor and a critic."""

import torch
from torch import Tensor, nn

from dist_pg.batch import Snapshot
from dist_pg.config import PolicyConfig
from dist_pg.policies import distributions
from dist_pg.policies.memory import Sequences, unroll
from dist_pg.policies.mlp import Mlp
from dist_pg.policies.normalizer import Normalizer
from dist_pg.spaces import Spaces


class Actor(nn.Module):
    """observation -> `normalize` -> inputs -> (memory) -> features -> `mlp` -> `distribution`.

    The features are the inputs, followed by the GRU's state if there is one.
    """

    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        super().__init__()
        self.observation_clip, self.memory_width = config.observation_clip, config.memory
        self.normalizer = Normalizer((spaces.features,))
        self.cell = nn.GRUCell(spaces.features, config.memory) if config.memory else None
        self.distribution = distributions.for_actions(spaces, config)
        features = spaces.features + config.memory
        self.mlp = Mlp(features, config.hidden, self.distribution.outputs, gain=0.01)

    def normalize(self, observation: Tensor) -> Tensor:
        clip = self.observation_clip
        return self.normalizer.standardize(observation).clamp_(-clip, clip)

    def step(self, observation: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The features of one observation per environment, and the memory after it."""
        inputs = self.normalize(observation)
        if self.cell is None:
            return inputs, memory
        memory = self.cell(inputs, memory)
        return torch.cat([inputs, memory], -1), memory

    def features(self, inputs: Tensor, sequences: Sequences | None) -> Tensor:
        """`step` over whole segments of normalized observations."""
        if self.cell is None:
            return inputs
        assert sequences is not None
        return torch.cat([inputs, unroll(self.cell, inputs, sequences)], -1)

    def snapshot(self, version: int) -> Snapshot:
        weights = self.state_dict().items()
        return Snapshot(version, {name: value.cpu().numpy().copy() for name, value in weights})


class Critic(nn.Module):
    """Values in units of reward, from a network that learns them standardized."""

    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        super().__init__()
        self.normalizer = Normalizer(())
        # All values start at exactly 0, which no scale of reward makes large.
        self.mlp = Mlp(spaces.features + config.memory, config.hidden, 1, gain=0.0)

    def forward(self, features: Tensor) -> Tensor:
        return self.normalizer.restore(self.mlp(features).squeeze(-1))

    @torch.no_grad()
    def rescale(self, targets: Tensor) -> None:
        """Add targets to the running moments, and undo the change in the last layer (PopArt)."""
        normalizer, (weight, bias) = self.normalizer, self.mlp.layers[-1]
        old_scale, old_level = normalizer.scale.clone(), normalizer.restore(bias)
        has_learned = normalizer.count > 0
        normalizer.update(targets)
        weight *= old_scale / normalizer.scale
        bias.copy_(normalizer.standardize(old_level) * has_learned)


class Agent(nn.Module):
    def __init__(self, spaces: Spaces, config: PolicyConfig, seed: int) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.actor = Actor(spaces, config)
            self.critic = Critic(spaces, config)
