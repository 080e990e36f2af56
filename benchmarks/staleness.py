"""Return against lag, for four ways of learning from stale data.

All four have each task's defaults, under which a run steers its own learning rate. Runs sample in
process, so the lag is exact and a seed repeats.
"""

import argparse
import itertools
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev

from measuring import DIST_PG, Results, watch
from scipy import stats
from tables import print_table

METHODS = {
    "causal": "--estimator=causal",
    "per-step": "--estimator=per-step",
    "vtrace": "--estimator=vtrace",
    "ppo": "--update=ppo",
}
QUIET = ["--workers=0", "--tracking-uri=none", "--set=evaluation.episodes=0", "--out=run"]


def train(env: str, method: str, lag: int, seed: int, steps: int) -> dict:
    settings = {"lag": lag, "seed": seed, "steps": steps, "run.log_model": False}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    rows = watch([*DIST_PG, "train", env, METHODS[method], *QUIET, *flags])["rows"]
    return {"return": rows[-1]["episode/return"]}


def complete(results: Results, keys: list[dict], parallel: int) -> None:
    missing = [key for key in keys if not results.find(**key)]
    with ThreadPoolExecutor(parallel) as pool:
        for run in pool.map(lambda key: key | train(**key), missing):
            results.add(run)


def grid(**axes: list) -> list[dict]:
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def interval(values: list[float]) -> str:
    """The mean and its 95% t-interval."""
    if (count := len(values)) == 1:
        return f"{values[0]:,.0f}"
    half = stats.t.ppf(0.975, count - 1) * stdev(values) / math.sqrt(count)
    return f"{fmean(values):,.0f} ± {half:,.0f}"


def show_returns(returns: dict, tasks: list[str], lags: list[int], methods: list[str]) -> None:
    def cell(values: list[float]) -> str:
        return f"**{interval(values)}**<br>{' / '.join(f'{value:,.0f}' for value in values)}"

    print_table(
        "staleness returns",
        ["Task", "Lag", *(f"`{name}`" for name in methods)],
        [
            [env, lag, *(cell(returns[env, lag, m]) for m in methods)]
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
    parser.add_argument("--lags", type=int, nargs="+", default=[0, 16])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--parallel", type=int, default=os.cpu_count())
    parser.add_argument("--results", type=Path, default="build/staleness.jsonl")
    arguments = parser.parse_args()
    results, steps = Results(arguments.results), arguments.steps
    tasks, methods = arguments.tasks, arguments.methods

    axes = {"seed": arguments.seeds, "env": tasks, "lag": arguments.lags, "method": methods}
    keys = grid(**axes, steps=[steps])
    complete(results, keys, arguments.parallel)

    returns: dict[tuple, list[float]] = {}
    for key in keys:
        place = key["env"], key["lag"], key["method"]
        returns.setdefault(place, []).append(results.find(**key)[0]["return"])
    show_returns(returns, tasks, arguments.lags, methods)
    if stale := [lag for lag in arguments.lags if lag]:
        show_leads(returns, tasks, stale, methods)
