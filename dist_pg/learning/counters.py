"""The few numbers that a controller carries from one update to the next."""

import inspect
from collections.abc import Mapping

import torch
from torch import Tensor

from dist_pg.process.ranks import Ranks


class Counters:
    """A subclass annotates each in its body, with its first value."""

    def state(self) -> dict[str, Tensor]:
        return {
            name: torch.tensor(getattr(self, name), dtype=torch.float64, device="cpu")
            for name in inspect.get_annotations(type(self))
        }

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        for name, tensor in tensors.items():
            setattr(self, name, float(tensor))

    def follow_first(self, ranks: Ranks, device: torch.device) -> None:
        if ranks.count > 1:
            state = self.state()
            ranks.follow_first(values := torch.stack(list(state.values())).to(device))
            self.restore(dict(zip(state, values.cpu(), strict=True)))
