"""Action distributions. Each reads a network's `[N, outputs]` and acts in `[N, action size]`."""

import math
from abc import ABC, abstractmethod

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from dist_pg.config import PolicyConfig
from dist_pg.policies.acting import LOG_SQRT_TAU, LOG_STD_REACH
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

    @abstractmethod
    def log_prob(self, output: Tensor, action: Tensor) -> Tensor: ...

    @abstractmethod
    def entropy(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        """`KL(old || new)` for each row."""

    def backward(self, output: Tensor, action: Tensor, weight: Tensor, bonus: float) -> Tensor:
        """Differentiate `sum(weight * log_prob + bonus * entropy)`.

        Returns the gradient with respect to `output`, and overwrites its own parameters' `grad`.
        """
        with torch.enable_grad():
            output = output.detach().requires_grad_()
            objective = weight @ self.log_prob(output, action)
            if bonus:
                objective = objective + bonus * self.entropy(output).sum()
            self.zero_grad(set_to_none=False)
            objective.backward()
        assert output.grad is not None
        return output.grad


class Categorical(Distribution):
    def __init__(self, choices: int) -> None:
        super().__init__()
        self.outputs = choices

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        return (output.log_softmax(-1),)

    def sample(self, output: Tensor, generator: torch.Generator) -> Tensor:
        return output.softmax(-1).multinomial(1, generator=generator).to(output.dtype)

    def mode(self, output: Tensor) -> Tensor:
        return output.argmax(-1, keepdim=True).to(output.dtype)

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        return output.log_softmax(-1).gather(-1, action.long()).squeeze(-1)

    def entropy(self, output: Tensor) -> Tensor:
        log_probs = output.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1)

    def kl(self, old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Tensor:
        return (old[0].exp() * (old[0] - new[0])).sum(-1)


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

    def backward(self, output: Tensor, action: Tensor, weight: Tensor, bonus: float) -> Tensor:
        """With `z = (a - mean) / std`, the score is `z / std` and, for log std, `z^2 - 1`."""
        std = self.log_std.exp()
        noise = (action - output).div_(std)
        if self.log_std.grad is not None:
            total = weight @ (noise * noise).sub_(1)
            torch.add(total, bonus * len(output), out=self.log_std.grad)
        return noise.div_(std).mul_(weight[:, None])


class StateDependentGaussian(Gaussian):
    """The network gives the mean, then each log std's offset from its initial value."""

    def __init__(self, size: int, std: float) -> None:
        super().__init__(size, std, trainable=False)
        self.outputs = 2 * size

    def natural_form(self, output: Tensor) -> tuple[Tensor, ...]:
        mean, offset = output.chunk(2, dim=-1)
        return mean, self.log_std + LOG_STD_REACH * torch.tanh(offset / LOG_STD_REACH)

    backward = Distribution.backward


def for_actions(spaces: Spaces, config: PolicyConfig) -> Distribution:
    if isinstance(spaces.action, Discrete):
        return Categorical(int(spaces.action.n))
    if config.std == "state-dependent":
        return StateDependentGaussian(spaces.action_size, config.initial_std)
    return Gaussian(spaces.action_size, config.initial_std, trainable=config.std == "trainable")
