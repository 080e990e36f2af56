"""What comes before the MLP, if anything: a small CNN for images, or the user's own network."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError, summary
from dist_pg.policies.architecture import has_encoder
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Spaces
from dist_pg.spaces.leaves import Leaf

_CNN_WIDTH = 128
_LAST_SIDE = 7


class Encoder(nn.Module):
    """Encodes the first `inputs` columns and passes the rest, such as the memory, through."""

    def __init__(self, network: nn.Module, inputs: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        # Dropout or batch statistics would make a step's probability differ from the worker's.
        self.network, self._inputs, self._shape = network.eval(), inputs, shape
        self._is_recurrent = any(isinstance(each, nn.RNNBase) for each in network.modules())
        with torch.no_grad():
            example = self.network(torch.zeros(2, *shape))
        if not (isinstance(example, Tensor) and example.ndim == 2 and len(example) == 2):
            raise ValueError("forward should return one tensor of shape [batch, width]")
        self.width = example.shape[1]

    def forward(self, features: Tensor) -> Tensor:
        inputs = features[:, : self._inputs].unflatten(1, self._shape)
        with _without_cudnn() if self._is_recurrent and inputs.is_cuda else nullcontext():
            encoded = self.network(inputs)
        return torch.cat([encoded, features[:, self._inputs :]], -1)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """It refuses the backward pass of an LSTM or a GRU in eval mode."""
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def for_observations(spaces: Spaces, config: PolicyConfig) -> Encoder | None:
    flat = (spaces.features,)
    if not has_encoder(spaces, config):
        return None
    if not config.network:
        return Encoder(_ByLeaf(spaces), spaces.features, flat)
    is_array = isinstance(spaces.observation, Box) and spaces.observation.shape
    shape = spaces.observations.leaves[0].shape if is_array else flat
    build = user_code.load(config.network)
    if isinstance(build, nn.Module):
        raise InputError(
            "policy.network takes the class and not an instance of it, "
            "because the actor and the critic each build their own."
        )
    arguments = secret_values.filled_in(config.network_kwargs)
    try:
        return Encoder(build(shape, **arguments), spaces.features, shape)
    except Exception as error:
        raise InputError(
            f"policy.network {config.network} fails on inputs of shape {shape}: {summary(error)}"
        ) from error


class _ByLeaf(nn.Module):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._columns = spaces.observations.columns
        leaves = spaces.observations.leaves
        self.parts = nn.ModuleList(
            nn.Identity() if x.image_axis is None else _Cnn(x) for x in leaves
        )

    def forward(self, inputs: Tensor) -> Tensor:
        pairs = zip(self.parts, self._columns, strict=True)
        return torch.cat([part(inputs[:, columns]) for part, columns in pairs], -1)


class _Cnn(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        axis, shape = leaf.image_axis, leaf.shape
        assert axis is not None
        height, width = shape[axis : axis + 2]
        self._shape = math.prod(shape[:axis]), height, width, math.prod(shape[axis + 2 :])
        layers: list[nn.Module] = []
        channels = self._shape[0] * self._shape[3]
        while min(height, width) > _LAST_SIDE:
            stride, filters = 4 if min(height, width) >= 64 else 2, 32 if layers else 16
            layers += [nn.Conv2d(channels, filters, 2 * stride, stride, stride // 2), nn.ReLU()]
            channels, height, width = filters, height // stride, width // stride
        layers += [nn.Flatten(), nn.Linear(channels * height * width, _CNN_WIDTH), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))

    def forward(self, inputs: Tensor) -> Tensor:
        images = inputs.unflatten(1, self._shape).permute(0, 1, 4, 2, 3).flatten(1, 2)
        if torch.is_grad_enabled():  # On a CPU this halves the cost of the backward pass.
            images = images.contiguous(memory_format=torch.channels_last)
        return self.layers(images)
