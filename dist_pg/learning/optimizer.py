"""Adam on one flat vector that holds all of a module's parameters, and SOAP on top of it.

`torch.optim.Adam` takes seconds to import torch's compiler, and its step costs more than a small
network's forward pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dist_pg.config import LearnerConfig
from dist_pg.learning.eigenbasis import Calls, Eigenbasis
from dist_pg.policies.kernels import as_array, library, quietly

EPSILON = 1e-8
STEPS_PER_OBSERVATION = 4
STEPS_PER_RENEWAL = 80
EARLY_RENEWALS = 5, 17, 41
# An eigendecomposition makes the host wait for a GPU. Later axes move little, and can be followed.
EXACT_STEPS = 41


class _RotatedMatrix(NamedTuple):
    basis: Eigenbasis
    momentum: Tensor  # its part of the flat vector


class Optimizer:
    """Makes the module's parameters views of `weights`, and their `grad` views of `gradient`.

    With a call of `adapt_axes` after each `step`, the parameters in `rotated` are stepped along
    the axes on which their gradients are uncorrelated. That is SOAP (Vyas et al., 2024). `step`
    keeps all its state on the device, so a CUDA graph can replay it.
    """

    def __init__(
        self,
        module: nn.Module,
        settings: LearnerConfig,
        rotated: Sequence[Tensor] = (),
        log_stds: Sequence[Tensor] = (),
    ) -> None:
        self._settings = settings
        self.parameters = [each for each in module.parameters() if each.requires_grad]
        self.weights = torch.cat([each.detach().reshape(-1) for each in self.parameters])
        flat = self.weights.new_zeros(5, len(self.weights))
        self.gradient, capped_gradient, change, self._momentum, self._square = flat
        self._tallies = flat.new_zeros(3)  # steps; and since they were taken, steps and their norms
        self._count = self._tallies[0]
        self.changed_by_a_step = [self.weights, flat, self._tallies]
        self._arrays = [as_array(each) for each in (self.weights, self._tallies, *flat)]
        self._log_betas = as_array(flat.new_tensor([settings.beta1, settings.beta2]).log())
        self._one = as_array(flat.new_ones(()))
        self._steps = 0  # This follows `_count`, which the host cannot read without waiting.

        self._weight_views = self._by_parameter(self.weights)
        self._rotated: list[_RotatedMatrix] = []
        self._turning_gradient: Calls = []
        self._turning_change_back: Calls = []
        for_rotating = [capped_gradient, change, self._momentum]
        for parameter, weights, gradient, *parts in zip(
            self.parameters,
            self._weight_views,
            self._by_parameter(self.gradient),
            *map(self._by_parameter, for_rotating),
            strict=True,
        ):
            parameter.data, parameter.grad = weights, gradient
            if any(parameter is matrix for matrix in rotated):
                # A convolution's kernel counts as a matrix with one row for each filter.
                basis = Eigenbasis(gradient.flatten(1), settings.soap_width)
                own_gradient, own_change, momentum = (part.flatten(1) for part in parts)
                self._rotated.append(_RotatedMatrix(basis, momentum))
                self._turning_gradient += basis.entering(own_gradient)
                self._turning_change_back += basis.leaving(own_change)
        changes = zip(self.parameters, self._by_parameter(change), strict=True)
        self._log_std_changes = [
            as_array(own) for parameter, own in changes if any(parameter is x for x in log_stds)
        ]

    def differentiate(self, loss: Tensor, *, again: bool = False) -> Tensor:
        """Overwrite `gradient` with that of `loss`. With `again`, its graph stays for another."""
        parts = torch.autograd.grad(
            loss, self.parameters, retain_graph=again, materialize_grads=True
        )
        self.reclaim_parameters()
        return torch.cat([part.reshape(-1) for part in parts], out=self.gradient)

    def reclaim_parameters(self) -> None:
        """The user's loss may have assigned to their `data`, which leaves `weights` behind."""
        for parameter, weights in zip(self.parameters, self._weight_views, strict=True):
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.data)

    @quietly
    def step(self, lr: float | Tensor, std_lr_factor: float | Tensor = 1.0) -> None:
        """Go against `gradient`, after capping its norm."""
        weights, tallies, gradient, capped, change, momentum, square = self._arrays
        numbers, settings = library(weights), self._settings
        norm = numbers.sqrt(gradient @ gradient)
        tallies[:2] += 1
        tallies[2:] += norm
        excess = numbers.maximum(norm / settings.max_grad_norm, self._one)
        numbers.divide(gradient, excess, out=capped)
        _call_each(self._turning_gradient)

        momentum *= settings.beta1
        momentum += numbers.multiply(capped, 1 - settings.beta1, out=change)
        capped *= capped
        square *= settings.beta2
        square += numbers.multiply(capped, 1 - settings.beta2, out=change)
        # Both means began at 0, and have this share of their weight by now.
        shares = -numbers.expm1(tallies[0] * self._log_betas)
        spread = numbers.sqrt(numbers.divide(square, shares[1], out=capped), out=capped)
        spread += EPSILON
        numbers.divide(momentum, spread, out=change)
        change *= -1 / shares[0] * lr

        _call_each(self._turning_change_back)
        for of_log_std in self._log_std_changes:
            of_log_std *= std_lr_factor
        weights += change

    def adapt_axes(self) -> None:
        """Every few steps, note the gradient's correlations; more rarely, turn the axes to them."""
        self._steps += 1
        for basis, momentum in self._rotated:
            if self._steps % STEPS_PER_OBSERVATION == 1:
                basis.observe()
            if self._steps % STEPS_PER_RENEWAL == 1 or self._steps in EARLY_RENEWALS:
                _call_each(basis.leaving(momentum))
                basis.renew(exactly=self._steps <= EXACT_STEPS)
                _call_each(basis.entering(momentum))

    def take_mean_norm(self) -> Tensor:
        """The mean norm, before its cap, of the gradients of the steps since the last call."""
        mean = self._tallies[2] / self._tallies[1]
        self._tallies[1:] = 0
        return mean

    def state(self) -> dict[str, Tensor]:
        """The live tensors."""
        state = {"mean": self._momentum, "square": self._square, "count": self._count}
        for index, matrix in enumerate(self._rotated):
            state |= {f"{name}.{index}": tensor for name, tensor in matrix.basis.state().items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        own = self.state()
        for index, matrix in enumerate(self._rotated, -len(self._rotated)):  # or from the end
            own |= {f"{name}.{index}": tensor for name, tensor in matrix.basis.state().items()}
        for name, tensor in state.items():
            own[name].copy_(tensor)
        self._steps = int(self._count)

    def _by_parameter(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [part.view(each.shape) for part, each in zip(parts, self.parameters, strict=True)]


def _call_each(calls: Calls) -> None:
    for call in calls:
        call()
