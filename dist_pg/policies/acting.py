"""The actor's forward pass in NumPy, for workers.

A worker that never imports torch starts seconds sooner, takes a third of the memory, and spends
less between physics steps. The tests hold its log-probabilities to the learner's.
"""

import math

import numpy as np
from gymnasium.spaces import Discrete

from dist_pg.batch import Snapshot
from dist_pg.config import PolicyConfig
from dist_pg.spaces import Spaces

LOG_SQRT_TAU = 0.5 * math.log(math.tau)
# A network may move a state-dependent log std this far from where it starts, and no further:
# unbounded, one outlying observation gives a std of 0 and an infinite log-probability.
LOG_STD_REACH = 4.0


class Behavior:
    """The policy that one snapshot stands for."""

    def __init__(self, snapshot: Snapshot, spaces: Spaces, config: PolicyConfig) -> None:
        self._weights = weights = snapshot.weights
        self._shift, self._scale = weights["normalizer.shift"], weights["normalizer.scale"]
        self._high = np.float32(config.observation_clip)
        self._low = -self._high
        *self._hidden, self._last = [
            (weights[f"mlp.weight.{index}"], weights[f"mlp.bias.{index}"])
            for index in range(len(config.hidden) + 1)
        ]
        self._is_recurrent = config.memory > 0
        self._is_categorical = isinstance(spaces.action, Discrete)
        self._std_depends_on_state = config.std == "state-dependent"

    def output(self, observation: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's output for `[B, features]` observations, and the memory after them."""
        values = observation - self._shift
        values /= self._scale
        np.minimum(np.maximum(values, self._low, out=values), self._high, out=values)
        if self._is_recurrent:
            memory = self._remember(values, memory)
            values = np.concatenate([values, memory], axis=1)
        for weight, bias in self._hidden:
            values = values.dot(weight)
            values += bias
            np.tanh(values, out=values)
        weight, bias = self._last
        return values.dot(weight) + bias, memory

    def sample(self, output: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        if self._is_categorical:
            choice = (output + generator.gumbel(size=output.shape)).argmax(-1, keepdims=True)
            return choice.astype(np.float32)
        mean, log_std = self._gaussian(output)
        return mean + np.exp(log_std) * generator.standard_normal(mean.shape, np.float32)

    def log_prob(self, output: np.ndarray, action: np.ndarray) -> np.ndarray:
        if self._is_categorical:
            logits = output - output.max(-1, keepdims=True)
            chosen = np.take_along_axis(logits, action.astype(np.intp), -1)[..., 0]
            return chosen - np.log(np.exp(logits).sum(-1))
        mean, log_std = self._gaussian(output)
        noise = (action - mean) / np.exp(log_std)
        return -(0.5 * noise * noise + log_std + LOG_SQRT_TAU).sum(-1)

    def _gaussian(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_std = self._weights["distribution.log_std"]
        if not self._std_depends_on_state:
            return output, log_std
        mean, offset = output[..., : len(log_std)], output[..., len(log_std) :]
        return mean, log_std + LOG_STD_REACH * np.tanh(offset / LOG_STD_REACH)

    def _remember(self, inputs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """`torch.nn.GRUCell`, whose weights stack the reset gate, the update gate and the news."""
        weights, width = self._weights, memory.shape[1]
        seen = inputs @ weights["cell.weight_ih"].T + weights["cell.bias_ih"]
        recalled = memory @ weights["cell.weight_hh"].T + weights["cell.bias_hh"]
        gates = 0.5 + 0.5 * np.tanh(0.5 * (seen + recalled)[:, : 2 * width])  # the sigmoid
        news = np.tanh(seen[:, 2 * width :] + gates[:, :width] * recalled[:, 2 * width :])
        return news + gates[:, width:] * (memory - news)
