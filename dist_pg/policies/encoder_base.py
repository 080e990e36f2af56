"""A network before the MLP, as the actor and the critic call it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn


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
