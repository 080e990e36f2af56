"""The task of all the studies: `s' = s + a`, `a ~ N(k s, sigma^2)`, reward `-s^2 - a^2`.

It starts from `s ~ N(0, 1)`, is not discounted, and has the policy `(k, sigma)`. Its return,
gradient, values and Fisher matrix all follow from the second moment of the state.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dist_pg.estimators import family

HORIZON = 10


def policy_of(gain: float, std: float) -> Tensor:
    return torch.tensor([gain, std], dtype=torch.float64)


def state_moments(policy: Tensor) -> Tensor:
    """`E[s_t^2]` as `[T, ...]`, for policies `[..., 2]`."""
    gain, std = policy.unbind(-1)
    moments = [torch.ones_like(gain)]
    for _ in range(HORIZON - 1):
        moments.append((1 + gain) ** 2 * moments[-1] + std**2)
    return torch.stack(moments)


def expected_return(policy: Tensor) -> Tensor:
    gain, std = policy.unbind(-1)
    return -((1 + gain**2) * state_moments(policy) + std**2).sum(0)


def gradient(policy: Tensor) -> Tensor:
    policy = policy.detach().requires_grad_()
    return torch.autograd.grad(expected_return(policy).sum(), policy)[0]


def fisher_diagonal(policy: Tensor) -> Tensor:
    """Per step. The rest of the matrix is zero."""
    moment = state_moments(policy).mean(0)
    return torch.stack([moment, torch.full_like(moment, 2)], -1) / policy[..., 1:] ** 2


def values(policy: Tensor, state: Tensor) -> Tensor:
    """`V_t(s) = -(p_t s^2 + c_t)` for `[T, B]` states."""
    gain, std = policy.tolist()
    curvature, offset, found = 0.0, 0.0, []
    for states in state.flip(0):
        offset += (1 + curvature) * std**2
        curvature = 1 + gain**2 + (1 + gain) ** 2 * curvature
        found.append(-(curvature * states**2 + offset))
    return torch.stack(found[::-1])


@dataclass(frozen=True)
class Episodes:
    """`[T, B]`, one episode a column."""

    behavior: Tensor
    state: Tensor
    action: Tensor

    @classmethod
    def sample(
        cls, policy: Tensor, count: int, generator: torch.Generator, horizon: int = HORIZON
    ) -> "Episodes":
        gain, std = policy
        noise = torch.randn(horizon + 1, count, generator=generator, dtype=torch.float64)
        states = [noise[0]]
        for kick in noise[1:]:
            states.append((1 + gain) * states[-1] + std * kick)
        state = torch.stack(states)
        return cls(policy, state[:-1], state.diff(dim=0))

    @property
    def reward(self) -> Tensor:
        return -(self.state**2) - self.action**2

    @property
    def last(self) -> Tensor:
        return (torch.arange(len(self.state)) == len(self.state) - 1)[:, None].expand_as(self.state)

    def log_ratio(self, target: Tensor) -> Tensor:
        def log_prob(policy: Tensor) -> Tensor:
            return -0.5 * self._noise(policy) ** 2 - policy[1].log()

        return log_prob(target) - log_prob(self.behavior)

    def gradients(self, target: Tensor, coefficient: Tensor) -> Tensor:
        """Each episode's `sum_t C_t * grad log pi`, as `[B, 2]`."""
        noise = self._noise(target)
        scores = noise * self.state, noise**2 - 1
        return torch.stack([(coefficient * score).sum(0) for score in scores], -1) / target[1]

    def coefficients(self, name: str, target: Tensor, *, reward: Tensor, value: Tensor) -> Tensor:
        return family.coefficients(
            name,
            log_ratio=self.log_ratio(target),
            reward=reward,
            value=value,
            next_value=value.roll(-1, 0),
            terminated=self.last,
            truncated=self.last,
            gamma=1.0,
            gae_lambda=0.95,
            weight_cap=2.0,
            trace_cap=1.0,
            prefix_decay=0.5,
        )

    def _noise(self, policy: Tensor) -> Tensor:
        return (self.action - policy[0] * self.state) / policy[1]
