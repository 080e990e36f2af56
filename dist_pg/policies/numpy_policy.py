"""The actor's forward pass in NumPy, for workers.

A worker that never imports torch starts seconds sooner, takes a third of the memory, and spends
less between physics steps. The tests hold its log-probabilities to the learner's. Only a CNN or
the user's own network goes through torch.
"""

from collections.abc import Callable

import numpy as np

from dist_pg.config import PolicyConfig
from dist_pg.experience.snapshot import Weights
from dist_pg.policies.architecture import has_encoder
from dist_pg.policies.constants import IMPOSSIBLE, LOG_SQRT_TAU, LOG_STD_REACH, RARE_LOG_RATIO
from dist_pg.spaces import Spaces


def _sigmoid(values: np.ndarray) -> np.ndarray:
    """By way of tanh, which cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * values)


# Each may overwrite its argument.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": lambda values: np.tanh(values, out=values),
    "elu": lambda values: np.maximum(values, np.expm1(np.minimum(values, 0)), out=values),
    "relu": lambda values: np.maximum(values, 0, out=values),
    "silu": lambda values: values * _sigmoid(values),
}


class NumpyPolicy:
    """The policy that the last adopted weights stand for."""

    def __init__(self, spaces: Spaces, config: PolicyConfig) -> None:
        self._config, self._mask = config, spaces.mask
        self._visible = slice(spaces.of_actor.features)
        self._high = np.float32(config.observation_clip)
        self._low = -self._high
        self._continuous = spaces.actions.continuous
        self._std_depends_on_state = config.std == "state-dependent"
        self._first_logit = self._continuous * (2 if self._std_depends_on_state else 1)
        self._logit_index = spaces.actions.logit_index if spaces.actions.choices else None
        self._activate = ACTIVATIONS[config.activation]
        self._in_torch = None
        self.memory_width = config.memory + (config.history - 1) * spaces.of_actor.features
        if has_encoder(spaces, config):
            from dist_pg.policies.torch_fallback import TorchFallback

            self._in_torch = TorchFallback(spaces, config)
            self.memory_width = self._in_torch.memory_width

    def adopt(self, weights: Weights) -> None:
        self._weights = weights
        self._shift, self._scale = weights["normalizer.shift"], weights["normalizer.scale"]
        *self._hidden, self._last = [
            (weights[f"mlp.weight.{index}"], weights[f"mlp.bias.{index}"])
            for index in range(len(self._config.hidden) + 1)
        ]
        if self._in_torch:
            self._in_torch.adopt(weights)

    def output(self, observation: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's output for B rows of observations, and the memory after them."""
        if self._in_torch:
            return self._in_torch.output(observation, memory)
        values = observation[:, self._visible] - self._shift
        values /= self._scale
        np.minimum(np.maximum(values, self._low, out=values), self._high, out=values)
        if self.memory_width:
            values, memory = self._with_memory(values, memory)
        for weight, bias in self._hidden:
            values = values.dot(weight)
            values += bias
            values = self._activate(values)
        weight, bias = self._last
        output = values.dot(weight) + bias
        if self._mask:
            output[:, self._first_logit :][observation[:, self._mask] <= 0] += IMPOSSIBLE
        return output, memory

    def served(self, output: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The action outside training."""
        if self._config.serving == "likeliest":
            return self.sample(output, None)
        return self.sample(output, generator, without_rare=True)

    def sample(
        self,
        output: np.ndarray,
        generator: np.random.Generator | None,
        *,
        without_rare: bool = False,
    ) -> np.ndarray:
        """With no generator, the likeliest action."""
        parts = []
        if self._continuous:
            mean, log_std = self._gaussian(output)
            if generator:
                mean = mean + np.exp(log_std) * generator.standard_normal(mean.shape, np.float32)
            parts.append(mean)
        if self._logit_index is not None:
            logits = self._logits(output)
            if without_rare:
                logits[logits - logits.max(-1, keepdims=True) < RARE_LOG_RATIO] = -np.inf
            if generator:  # The largest logit after Gumbel noise is a sample of their softmax.
                logits = logits + generator.gumbel(size=logits.shape)
            parts.append(logits.argmax(-1))
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def log_prob(self, output: np.ndarray, action: np.ndarray) -> np.ndarray:
        total = np.zeros(output.shape[:-1], np.float32)
        if self._continuous:
            mean, log_std = self._gaussian(output)
            noise = (action[..., : self._continuous] - mean) / np.exp(log_std)
            total -= (0.5 * noise * noise + log_std + LOG_SQRT_TAU).sum(-1)
        if self._logit_index is not None:
            logits, index = self._logits(output), action[..., self._continuous :, None]
            logits -= logits.max(-1, keepdims=True)
            chosen = np.take_along_axis(logits, index.astype(np.intp), -1)[..., 0]
            total += (chosen - np.log(np.exp(logits).sum(-1))).sum(-1)
        return total

    def parameters(self, output: np.ndarray) -> np.ndarray:
        """The distribution's `natural_form`, flat and side by side."""
        parts = list(np.broadcast_arrays(*self._gaussian(output))) if self._continuous else []
        if self._logit_index is not None:
            logits = self._logits(output)
            logits -= logits.max(-1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(-1, keepdims=True))
            parts.append(logits.reshape(len(output), self._logit_index.size))
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _logits(self, output: np.ndarray) -> np.ndarray:
        """`[..., choices, most values]`. Padding is less likely even than what is masked."""
        padding = np.full_like(output[..., :1], 2 * IMPOSSIBLE)
        padded = np.concatenate([output[..., self._first_logit :], padding], -1)
        return padded[..., self._logit_index]

    def _gaussian(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mixed = self._logit_index is not None
        log_std = self._weights[
            "distribution.gaussian.log_std" if mixed else "distribution.log_std"
        ]
        mean = output[..., : self._continuous]
        if not self._std_depends_on_state:
            return mean, log_std
        offset = output[..., self._continuous : self._first_logit]
        return mean, log_std + LOG_STD_REACH * np.tanh(offset / LOG_STD_REACH)

    def _with_memory(self, inputs: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the memory after them."""
        state, history = memory[:, : self._config.memory], memory[:, self._config.memory :]
        if self._config.memory:
            state = self._remember(inputs, state)
        later = [history[:, inputs.shape[1] :], inputs] if self._config.history > 1 else []
        return np.concatenate([inputs, state, history], 1), np.concatenate([state, *later], 1)

    def _remember(self, inputs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """`torch.nn.GRUCell`, whose weights stack the reset, update and candidate parts."""
        weights, width = self._weights, memory.shape[1]
        seen = inputs @ weights["cell.weight_ih"].T + weights["cell.bias_ih"]
        recalled = memory @ weights["cell.weight_hh"].T + weights["cell.bias_hh"]
        gates = _sigmoid((seen + recalled)[:, : 2 * width])
        candidate = np.tanh(seen[:, 2 * width :] + gates[:, :width] * recalled[:, 2 * width :])
        return candidate + gates[:, width:] * (memory - candidate)
