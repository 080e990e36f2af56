"""What comes before the MLP, if anything: a small CNN for images, or the user's own network."""

import math

import torch
from torch import Tensor, nn

from dist_pg.config import PolicyConfig
from dist_pg.policies import own_network
from dist_pg.policies.architecture import has_encoder, require_few_weights
from dist_pg.policies.encoder_base import Encoder
from dist_pg.spaces import Spaces
from dist_pg.spaces.leaves import Leaf

_CNN_WIDTH = 128
_LAST_SIDE = 7


def for_observations(spaces: Spaces, config: PolicyConfig) -> Encoder | None:
    if not has_encoder(spaces, config):
        return None
    if config.network:
        return own_network.built(spaces, config)
    return Encoder(_ByLeaf(spaces), spaces.features, (spaces.features,))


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
        flat = channels * height * width
        require_few_weights(flat * _CNN_WIDTH, f"The CNN for {leaf.name}", "Make the image smaller")
        layers += [nn.Flatten(), nn.Linear(flat, _CNN_WIDTH), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.orthogonal_(layer.weight, math.sqrt(2))

    def forward(self, inputs: Tensor) -> Tensor:
        images = inputs.unflatten(1, self._shape).permute(0, 1, 4, 2, 3).flatten(1, 2)
        if not torch.compiler.is_exporting():  # On a CPU this saves a third of the time.
            images = images.contiguous(memory_format=torch.channels_last)
        return self.layers(images)
