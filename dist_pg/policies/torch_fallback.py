"""The actor's forward pass for a worker whose network has no NumPy form."""

import numpy as np
import torch

from dist_pg.config import PolicyConfig
from dist_pg.experience.snapshot import Weights
from dist_pg.policies.networks import Actor
from dist_pg.policies.own_network import without_fingerprints
from dist_pg.spaces import Spaces


class TorchFallback:
    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        with torch.random.fork_rng(devices=[]):
            self._actor = Actor(spaces, config)
        self._adoptions, self.memory_width = 0, self._actor.memory_width

    def adopt(self, weights: Weights) -> None:
        self._adoptions += 1
        if self._adoptions.bit_count() > 1:  # A check costs a forward pass, so they grow rarer.
            weights = without_fingerprints(weights)
        self._actor.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})

    @torch.no_grad()
    def output(self, observation: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = torch.from_numpy(observation), torch.from_numpy(memory)
        output, after = self._actor.output_and_memory(*given)
        # Small tensors that outlive the step would strand the freed images around them in the heap.
        return output.numpy().copy(), after.numpy().copy()
