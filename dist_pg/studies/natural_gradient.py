"""The plain gradient shrinks the std before it finds the gain. The natural one does not."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from dist_pg.studies import linear_quadratic as task
from dist_pg.studies.tables import Row

START = task.policy_of(-1.8, 0.6)
STEP_SIZES = torch.logspace(-4, 0, 17, dtype=torch.float64)
TOLERANCE = 0.01  # of the best return
MAX_STEPS = 1000


def run(figure: Figure, generator: torch.Generator) -> list[Row]:
    """Exact gradients, so there is nothing random. Each rule gets its best of 17 step sizes."""
    gains, stds = torch.linspace(-1.9, -0.1, 19).double(), torch.linspace(0.05, 0.7, 14).double()
    grid, rows = torch.cartesian_prod(gains, stds), []
    for axes, rule in zip(figure.subplots(1, 2, sharey=True), ("plain", "natural"), strict=True):
        field = _direction(rule, grid)
        path, size = _quickest_path(rule)
        rows += _rows(rule, "field", grid) + _rows(rule, "path", path)
        axes.quiver(*grid.T, *(field / field.norm(dim=1, keepdim=True)).T, color="0.6", angles="xy")
        axes.plot(*path.T, ".-", color="C3")
        title = f"{rule}: {len(path) - 1} steps of size {size:.2g} to within {TOLERANCE:.0%}"
        axes.set(title=title, xlabel="gain k", ylabel="std sigma")
    return rows


def _direction(rule: str, policy: Tensor) -> Tensor:
    plain = task.gradient(policy)
    return plain / task.fisher_diagonal(policy) if rule == "natural" else plain


def _quickest_path(rule: str) -> tuple[Tensor, float]:
    """Ascend with all the step sizes at once, until one of them arrives.

    For the natural rule the size is the KL of a step, as in training.
    """
    gains = torch.linspace(-1, 0, 1001).double()
    best = task.expected_return(torch.stack([gains, 0 * gains], -1)).max()
    paths = [START.expand(len(STEP_SIZES), 2)]
    for _ in range(MAX_STEPS):
        policy, size = paths[-1], STEP_SIZES[:, None]
        direction = _direction(rule, policy)
        if rule == "natural":
            size = (2 * size / (direction * task.gradient(policy)).sum(1, keepdim=True)).sqrt()
        moved = policy + size * direction
        paths.append(moved.where(moved[:, 1:] > 0, torch.nan))  # a std below 0 has failed
        returns = task.expected_return(paths[-1]).nan_to_num(-torch.inf)
        if returns.max() >= best * (1 + TOLERANCE):
            break
    winner = returns.argmax()
    return torch.stack(paths)[:, winner], STEP_SIZES[winner].item()


def _rows(rule: str, kind: str, policies: Tensor) -> list[Row]:
    table = torch.column_stack(
        [policies, _direction(rule, policies), task.expected_return(policies)]
    )
    names = "gain", "std", "gain_direction", "std_direction", "return"
    return [
        {"rule": rule, "kind": kind, "index": index, **dict(zip(names, numbers, strict=True))}
        for index, numbers in enumerate(table.tolist())
    ]
