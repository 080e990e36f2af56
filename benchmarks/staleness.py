"""Return against lag, for four ways of learning from stale data.

All four share each task's defaults. Each then gets the same search for its step size on each task,
at one lag and on seeds that are not reported, and keeps the winner at every lag. Runs sample in
process, so the lag is exact and a seed repeats.
"""

import argparse
import functools
import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev

from measuring import DIST_PG, Results, curve, watch
from scipy import stats
from tables import print_table

from dist_pg.config import Config
from dist_pg.planning.targets import resolve

METHODS = {
    "causal": "--estimator=causal",
    "per-step": "--estimator=per-step",
    "vtrace": "--estimator=vtrace",
    "ppo": "--update=ppo",
}
TUNING_LAG, TUNING_SEEDS, LR_FACTORS = 8, [101], [0.5, 1.0, 2.0]
QUIET = ["--workers=0", "--tracking-uri=none", "--set=evaluation.episodes=0", "--out=run"]


@functools.cache
def defaults(env: str, steps: int) -> Config:
    return resolve(env, {"steps": steps})[0]


def train(env: str, method: str, lag: int, factor: float, seed: int, steps: int) -> dict:
    lr = factor * defaults(env, steps).lr
    settings = {"lag": lag, "lr": lr, "seed": seed, "steps": steps, "run.log_model": False}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    rows = watch([*DIST_PG, "train", env, METHODS[method], *QUIET, *flags])["rows"]
    return {
        "return": rows[-1]["episode/return"],
        "ess": fmean(row["weights/ess"] for row in rows),
        "curve": curve(rows, points=10),
    }


def complete(results: Results, keys: list[dict], parallel: int) -> None:
    missing = [key for key in keys if not results.find(**key)]
    with ThreadPoolExecutor(parallel) as pool:
        for run in pool.map(lambda key: key | train(**key), missing):
            results.add(run)


def grid(**axes: list) -> list[dict]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def tuning_return(results: Results, env: str, method: str, factor: float, steps: int) -> float:
    key = {"env": env, "method": method, "lag": TUNING_LAG, "factor": factor, "steps": steps}
    return fmean(results.find(**key, seed=seed)[0]["return"] for seed in TUNING_SEEDS)


def best_factor(results: Results, env: str, method: str, steps: int) -> float:
    return max(LR_FACTORS, key=lambda factor: tuning_return(results, env, method, factor, steps))


def interval(values: list[float]) -> str:
    """The mean and its 95% t-interval."""
    if (count := len(values)) == 1:
        return f"{values[0]:,.0f}"
    half = stats.t.ppf(0.975, count - 1) * stdev(values) / math.sqrt(count)
    return f"{fmean(values):,.0f} ± {half:,.0f}"


def show_search(results: Results, methods: list[str], tasks: list[str], steps: int) -> None:
    def cell(env: str, method: str) -> str:
        returns = [tuning_return(results, env, method, factor, steps) for factor in LR_FACTORS]
        return " / ".join(f"**{r:,.0f}**" if r == max(returns) else f"{r:,.0f}" for r in returns)

    rows = [[env, *(cell(env, method) for method in methods)] for env in tasks]
    print_table("staleness search", [f"lr x {' / '.join(map(str, LR_FACTORS))}", *methods], rows)


def show_returns(
    returns: dict, tasks: list[str], lags: list[int], methods: list[str], steps: int
) -> None:
    def in_steps(env: str, lag: int) -> str:
        return f"{lag * defaults(env, steps).sampling.fresh_steps:,}"

    def cell(values: list[float]) -> str:
        return f"**{interval(values)}**<br>{' / '.join(f'{value:,.0f}' for value in values)}"

    print_table(
        "staleness returns",
        ["Task", "Lag", "In steps", *(f"`{name}`" for name in methods)],
        [
            [env, lag, in_steps(env, lag), *(cell(returns[env, lag, m]) for m in methods)]
            for env in tasks
            for lag in lags
        ],
    )


def show_leads(returns: dict, tasks: list[str], lags: list[int], methods: list[str]) -> None:
    """The first method's return less each other's, paired by seed and lag."""
    first, *others = methods

    def lead(env: str, other: str) -> str:
        pairs = (zip(returns[env, n, first], returns[env, n, other], strict=True) for n in lags)
        return interval([mine - theirs for mine, theirs in itertools.chain(*pairs)])

    rows = [[env, *(lead(env, other) for other in others)] for env in tasks]
    print_table("staleness leads", ["Task", *(f"Over `{name}`" for name in others)], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["Hopper-v5", "HalfCheetah-v5"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--lags", type=int, nargs="+", default=[0, 2, 8, 16])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--untuned", action="store_true", help="keep the default step sizes")
    parser.add_argument("--parallel", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default="build/staleness.jsonl")
    arguments = parser.parse_args()
    results, steps = Results(arguments.results), arguments.steps
    tasks, methods = arguments.tasks, arguments.methods

    factors = dict.fromkeys(itertools.product(tasks, methods), 1.0)
    if not arguments.untuned:
        search = {"lag": [TUNING_LAG], "factor": LR_FACTORS, "seed": TUNING_SEEDS, "steps": [steps]}
        complete(results, grid(env=tasks, method=methods, **search), arguments.parallel)
        factors = {(env, name): best_factor(results, env, name, steps) for env, name in factors}
        show_search(results, methods, tasks, steps)

    axes = {"seed": arguments.seeds, "env": tasks, "lag": arguments.lags, "method": methods}
    keys = [k | {"factor": factors[k["env"], k["method"]]} for k in grid(**axes, steps=[steps])]
    complete(results, keys, arguments.parallel)

    returns: dict[tuple, list[float]] = {}
    for key in keys:
        place = key["env"], key["lag"], key["method"]
        returns.setdefault(place, []).append(results.find(**key)[0]["return"])
    show_returns(returns, tasks, arguments.lags, methods, steps)
    if stale := [lag for lag in arguments.lags if lag]:
        show_leads(returns, tasks, stale, methods)
