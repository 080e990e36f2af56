"""Action distributions. Each reads a network's `[N, outputs]` and acts in `[N, action size]`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dist_pg.config import PolicyConfig
from dist_pg.policies.constants import IMPOSSIBLE, LOG_SQRT_TAU, LOG_STD_REACH, RARE_LOG_RATIO
from dist_pg.spaces import Spaces


class Distribution(nn.Module, ABC):
    outputs: int

    @abstractmethod
    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        """The distribution's own parameters, as `kl` takes them."""

    @abstractmethod
    def sample(self, output: Tensor, generator: torch.Generator) -> Tensor: ...

    @abstractmethod
    def mode(self, output: Tensor) -> Tensor: ...

    def served_sample(self, output: Tensor, generator: torch.Generator | None) -> Tensor:
        """Without a choice's rare values. With no generator it can be exported."""
        parts, forms = [], self.natural_form(output)
        draws: dict[str, Any] = {"generator": generator} if generator else {}
        if len(forms) > 1:  # a mean and a log std
            parts.append(forms[0] + forms[1].exp() * torch.randn(forms[0].shape, **draws))
        if len(forms) != 2:  # logits
            logits = forms[-1] - forms[-1].amax(-1, keepdim=True)
            gumbel = -(-torch.rand(logits.shape, **draws).clamp(min=1e-20).log()).log()
            drawn = (logits + gumbel).where(logits >= RARE_LOG_RATIO, -math.inf).argmax(-1)
            parts.append(drawn.to(output.dtype))
        return torch.cat(parts, -1)

    @abstractmethod
    def log_prob(self, output: Tensor, action: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        """`KL(old || new)` for each row."""

    def std(self, output: Tensor) -> Tensor | None:
        """The mean standard deviation, if there is one."""
        return None


class Categorical(Distribution):
    """Independent choices, each among its own number of values."""

    _index: Tensor

    def __init__(self, logit_index: np.ndarray, logits: int) -> None:
        super().__init__()
        self.outputs = logits
        self.register_buffer("_index", torch.tensor(logit_index), persistent=False)

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        """Log-probabilities, `[N, choices, most values]`."""
        padded = nn.functional.pad(output, (0, 1), value=2 * IMPOSSIBLE)
        logits = padded.index_select(1, self._index.flatten()).unflatten(1, self._index.shape)
        return (logits.log_softmax(-1),)

    def sample(self, output: Tensor, generator: torch.Generator) -> Tensor:
        chances = self.natural_form(output)[0].exp()
        drawn = chances.flatten(0, 1).multinomial(1, generator=generator)
        return drawn.view(chances.shape[:2]).to(output.dtype)

    def mode(self, output: Tensor) -> Tensor:
        return self.natural_form(output)[0].argmax(-1).to(output.dtype)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return self.natural_form(output)[0].gather(-1, action.long()[..., None]).sum((1, 2))

    def entropy(self, output: Tensor) -> Tensor:
        [log_probs] = self.natural_form(output)
        return -(log_probs.exp() * log_probs).sum((1, 2))

    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        return (old[0].exp() * (old[0] - new[0])).sum((1, 2))


class Gaussian(Distribution):
    """Diagonal, with one std for all states: trainable or fixed."""

    log_std: Tensor

    def __init__(self, size: int, std: float, *, trainable: bool) -> None:
        super().__init__()
        self.outputs = size
        log_std = torch.full((size,), math.log(std))
        self.log_std = nn.Parameter(log_std) if trainable else nn.Buffer(log_std)

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        return output, self.log_std

    def sample(self, output: Tensor, generator: torch.Generator) -> Tensor:
        mean, log_std = self.natural_form(output)
        return mean.addcmul(torch.randn(mean.shape, generator=generator), log_std.exp())

    def mode(self, output: Tensor) -> Tensor:
        return self.natural_form(output)[0]

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        mean, log_std = self.natural_form(output)
        noise = (action - mean) / log_std.exp()
        return -0.5 * (noise * noise).sum(-1) - (log_std + LOG_SQRT_TAU).sum(-1)

    def entropy(self, output: Tensor) -> Tensor:
        log_std = self.natural_form(output)[1]
        return (log_std + (0.5 + LOG_SQRT_TAU)).sum(-1).expand(len(output))

    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        (old_mean, old_log_std), (mean, log_std) = old, new
        narrowing = old_log_std - log_std
        shift = (old_mean - mean) / log_std.exp()
        return (0.5 * ((2 * narrowing).expm1() + shift.square()) - narrowing).sum(-1)

    def std(self, output: Tensor) -> Tensor:
        return self.natural_form(output)[1].exp().mean()


class StateDependentGaussian(Gaussian):
    """The network gives the mean, then each log std's offset from its initial value."""

    def __init__(self, size: int, std: float) -> None:
        super().__init__(size, std, trainable=False)
        self.outputs = 2 * size

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        mean, offset = output.chunk(2, dim=-1)
        return mean, self.log_std + LOG_STD_REACH * torch.tanh(offset / LOG_STD_REACH)


class Mixed(Distribution):
    """A Gaussian and, independent of it, some choices."""

    def __init__(self, gaussian: Gaussian, categorical: Categorical) -> None:
        super().__init__()
        self.gaussian, self.categorical = gaussian, categorical
        self.outputs = gaussian.outputs + categorical.outputs

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        return tuple(form for part, own in self._parts(output) for form in part.natural_form(own))

    def sample(self, output: Tensor, generator: torch.Generator) -> Tensor:
        return torch.cat([part.sample(own, generator) for part, own in self._parts(output)], -1)

    def mode(self, output: Tensor) -> Tensor:
        return torch.cat([part.mode(own) for part, own in self._parts(output)], -1)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        (gaussian, first), (categorical, rest) = self._parts(output)
        size = len(self.gaussian.log_std)
        return gaussian.log_prob(first, action[:, :size]) + categorical.log_prob(
            rest, action[:, size:]
        )

    def entropy(self, output: Tensor) -> Tensor:
        return torch.stack([part.entropy(own) for part, own in self._parts(output)]).sum(0)

    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        return self.gaussian.kl(old[:2], new[:2]) + self.categorical.kl(old[2:], new[2:])

    def std(self, output: Tensor) -> Tensor:
        return self.gaussian.std(output[:, : self.gaussian.outputs])

    def _parts(self, output: Tensor) -> list[tuple[Distribution, Tensor]]:
        edge = self.gaussian.outputs
        return [(self.gaussian, output[:, :edge]), (self.categorical, output[:, edge:])]


def log_stds_in(network: nn.Module) -> list[Tensor]:
    return [each.log_std for each in network.modules() if isinstance(each, Gaussian)]


def for_actions(spaces: Spaces, config: PolicyConfig) -> Distribution:
    actions = spaces.actions
    gaussian: Gaussian | None = None
    if actions.continuous and config.std == "state-dependent":
        gaussian = StateDependentGaussian(actions.continuous, config.initial_std)
    elif actions.continuous:
        gaussian = Gaussian(
            actions.continuous, config.initial_std, trainable=config.std == "trainable"
        )
    if gaussian and not actions.choices:
        return gaussian
    categorical = Categorical(actions.logit_index, sum(actions.choices))
    return Mixed(gaussian, categorical) if gaussian else categorical
