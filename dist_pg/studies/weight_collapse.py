"""A product of ratios collapses along an episode. A cap cannot stop that; a decay does."""

import torch
from matplotlib.figure import Figure

from dist_pg.estimators import weights
from dist_pg.studies.linear_quadratic import Episodes, policy_of
from dist_pg.studies.tables import Row, draw_lines

BEHAVIOR, TARGET = policy_of(-0.5, 0.5), policy_of(-0.7, 0.45)
HORIZON = 150
EPISODES = 10_000
PREFIXES = {  # decay, cap
    "plain product": (1.0, torch.inf),
    "truncated at 2": (1.0, 2.0),
    "decay 0.9, truncated": (0.9, 2.0),
    "decay 0.5, truncated": (0.5, 2.0),
}


def run(figure: Figure, generator: torch.Generator) -> list[Row]:
    sample = Episodes.sample(BEHAVIOR, EPISODES, generator, HORIZON)
    log_ratio, rows = sample.log_ratio(TARGET), []
    for prefix, (decay, cap) in PREFIXES.items():
        by_timestep = weights.log_prefix(log_ratio, sample.last, decay).exp().clamp(max=cap)
        rows += [
            {
                "prefix": prefix,
                "timestep": timestep,
                "median_weight": weight.median().item(),
                "mean_weight": weight.mean().item(),
                "ESS": weights.effective_fraction(weight).item(),
            }
            for timestep, weight in enumerate(by_timestep)
        ]
    columns = "median_weight", "mean_weight", "ESS"
    for axes, column in zip(figure.subplots(1, 3), columns, strict=True):
        draw_lines(axes, rows, x="timestep", y=column, by="prefix")
    axes.legend()
    figure.suptitle(f"At a KL of {-log_ratio.mean():.3f} per step")
    return rows
