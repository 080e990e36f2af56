"""Every trajectory of a small MDP, so that an expectation is an exact weighted sum."""

import itertools
import json
from functools import cache
from types import SimpleNamespace

import torch

from tests.support import SAMPLES

REFERENCE = json.loads((SAMPLES / "tabular.json").read_text())
MDP = SimpleNamespace(
    **{name: torch.tensor(value, dtype=torch.float64) for name, value in REFERENCE["mdp"].items()}
)
HORIZON = REFERENCE["mdp"]["horizon"]


@cache
def trajectories(on_policy=False):
    """`[T, 1296]` tensors, with each column's probability and `[T, 1296, 3, 2]` scores."""
    paths = torch.tensor(list(itertools.product(range(6), repeat=HORIZON))).T
    state, action = paths // 2, paths % 2
    target = MDP.target_logits.softmax(-1)
    behavior = target if on_policy else MDP.behavior_logits.softmax(-1)
    moves = MDP.transition[state[:-1], action[:-1], state[1:]].prod(0)
    terminated = torch.zeros(paths.shape, dtype=torch.bool)
    terminated[-1] = True
    one_hot = torch.nn.functional.one_hot
    return SimpleNamespace(
        state=state,
        action=action,
        reward=MDP.reward[state, action],
        terminated=terminated,
        log_prob=behavior[state, action].log(),
        log_ratio=(target / behavior)[state, action].log(),
        probability=MDP.start[state[0]] * moves * behavior[state, action].prod(0),
        score=one_hot(state, 3)[..., None] * (one_hot(action, 2) - target[state])[..., None, :],
    )


def action_values(logits):
    """`Q[t, s, a]`, by dynamic programming."""
    tables, following = [], torch.zeros(3, dtype=torch.float64)
    for _ in range(HORIZON):
        tables.insert(0, MDP.reward + MDP.transition @ following)
        following = (logits.softmax(-1) * tables[0]).sum(-1)
    return torch.stack(tables)


def true_return(logits=MDP.target_logits):
    return MDP.start @ (logits.softmax(-1) * action_values(logits)[0]).sum(-1)


def true_gradient():
    return torch.autograd.functional.jacobian(true_return, MDP.target_logits)


def moments(paths, coefficient):
    """The mean of one episode's gradient, and its total variance."""
    gradient = (coefficient[..., None, None] * paths.score).sum(0)
    mean = torch.einsum("n,nsa->sa", paths.probability, gradient)
    return mean, paths.probability @ (gradient - mean).square().sum((1, 2))
