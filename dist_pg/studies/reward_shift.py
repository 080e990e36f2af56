"""A constant added to the rewards leaves the gradient alone, but not its estimate's variance."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from dist_pg.estimators import baselines, episodes
from dist_pg.studies.linear_quadratic import Episodes, gradient, policy_of
from dist_pg.studies.tables import Row, draw_lines

POLICY = policy_of(-0.3, 0.5)
SHIFTS = (-4, -3, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 5, 6)
EPISODES = 10_000


def run(figure: Figure, generator: torch.Generator) -> list[Row]:
    sample, practice = (Episodes.sample(POLICY, EPISODES, generator) for _ in range(2))
    rows = [
        {
            "estimator": estimator,
            "baseline": baseline,
            "reward_shift": shift,
            "variance": estimates.var(0).sum().item(),
            "error_of_mean": (estimates.mean(0) - gradient(POLICY)).norm().item(),
        }
        for estimator in ("reinforce", "reward-to-go")
        for shift in SHIFTS
        for baseline, estimates in _by_baseline(estimator, shift, sample, practice).items()
    ]
    panels = figure.subplots(1, 2, sharey=True)
    for axes, estimator in zip(panels, ("reinforce", "reward-to-go"), strict=True):
        chosen = [row for row in rows if row["estimator"] == estimator]
        draw_lines(axes, chosen, x="reward_shift", y="variance", by="baseline")
        axes.set(title=f"{estimator}: one episode's gradient", yscale="log")
    panels[1].legend(title="baseline")
    return rows


def _by_baseline(
    name: str, shift: float, sample: Episodes, practice: Episodes
) -> dict[str, Tensor]:
    zeros = torch.zeros_like(sample.state)
    returns = sample.coefficients(name, POLICY, reward=sample.reward + shift, value=zeros)
    time = episodes.timestep(sample.last).flatten()
    group = torch.arange(EPISODES).expand_as(returns).flatten()
    value = _learned_value(practice, shift, sample.state)
    levels = {
        "none": zeros,
        "mean": baselines.mean_of_others(returns.flatten(), key=time * 0, group=group),
        "timestep": baselines.mean_of_others(returns.flatten(), key=time, group=group),
        "value": episodes.at_start(value, sample.last) if name == "reinforce" else value,
    }
    found = {
        baseline: sample.gradients(POLICY, returns - level.view_as(returns))
        for baseline, level in levels.items()
    }
    score = sample.gradients(POLICY, zeros + 1)
    optimal = baselines.optimally_baselined(found["none"], score, group=torch.arange(EPISODES))
    return found | {"optimal": optimal}


def _learned_value(practice: Episodes, shift: float, state: Tensor) -> Tensor:
    """Least squares on `(1, s^2)` at each timestep, fitted on other episodes."""

    def features(state: Tensor) -> Tensor:
        return torch.stack([torch.ones_like(state), state**2], -1)

    to_go = episodes.sum_to_end(practice.reward + shift, practice.last)
    fit = torch.linalg.lstsq(features(practice.state), to_go[..., None]).solution
    return (features(state) @ fit).squeeze(-1)
