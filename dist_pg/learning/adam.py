"""Adam on one flat vector that holds all of a module's parameters.

`torch.optim` takes seconds to import its compiler, and its step costs more than a small
network's forward pass. This one is checked against it in the tests.
"""

import torch
from torch import Tensor, nn

BETAS = 0.9, 0.999
EPSILON = 1e-8


class Adam:
    """Makes the module's parameters views of `weights`, and their `grad` views of `gradient`."""

    def __init__(self, module: nn.Module, *, max_grad_norm: float) -> None:
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        self.gradient = torch.zeros_like(self.weights)
        self._mean, self._square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self._count, self._max_grad_norm = 0, max_grad_norm
        sizes = [parameter.numel() for parameter in self.parameters]
        views = zip(self.weights.split(sizes), self.gradient.split(sizes), strict=True)
        for parameter, (weights, gradient) in zip(self.parameters, views, strict=True):
            parameter.data = weights.view_as(parameter)
            parameter.grad = gradient.view_as(parameter)

    def ascend(self, lr: float) -> None:
        """Step along `gradient`, after capping its norm."""
        self._count += 1
        excess = (torch.linalg.vector_norm(self.gradient) / self._max_grad_norm).clamp_(min=1)
        gradient = self.gradient / excess
        self._mean.lerp_(gradient, 1 - BETAS[0])
        self._square.lerp_(gradient.square_(), 1 - BETAS[1])
        mean_bias, square_bias = (1 - beta**self._count for beta in BETAS)
        spread = self._square.sqrt().add_(EPSILON * square_bias**0.5)
        self.weights.addcdiv_(self._mean, spread, value=lr * square_bias**0.5 / mean_bias)

    def state(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "count": torch.tensor(self._count)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
        self._count = int(state["count"])
