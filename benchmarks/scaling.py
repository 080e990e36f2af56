"""Whether more workers, more steps and spare time give a better policy, with nothing else set."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median

from matplotlib.figure import Figure
from measuring import DIST_PG, Results, curve, watch
from tables import PAGE, print_table

HERE = Path(__file__).resolve().parent
LONG = [("HalfCheetah-v5", "5M"), ("Walker2d-v5", "5M"), ("Ant-v5", "5M"), ("Humanoid-v5", "3M")]
GOAL = 4000
QUIET = ["--tracking-uri=none", "--set=run.log_model=false", "--set=evaluation.every=1e9"]


def train(target: str, seed: int, options: list[str]) -> dict:
    command = [*DIST_PG, "train", target.replace("BENCHMARKS", str(HERE)), f"--seed={seed}"]
    rows = watch([*command, "--out=run", *QUIET, *options])["rows"]
    evaluations = [row["evaluation/return"] for row in rows if "evaluation/return" in row]
    rows = [row for row in rows if "lag/mean" in row]
    return {
        "return": rows[-1]["episode/return"],
        "evaluation": evaluations[-1] if evaluations else None,
        "steps": rows[-1]["step"],
        "seconds": rows[-1]["time"],
        "passes": fmean(row["learner/passes"] for row in rows),
        "curve": curve(rows),
    }


class Benchmark:
    def __init__(self, results: Results, seeds: list[int], parallel: int) -> None:
        self._results, self._seeds, self._parallel = results, seeds, parallel

    def long(self) -> None:
        runs = self._runs([(env, [f"--steps={steps}"]) for env, steps in LONG])
        rows = [
            [*case, cells(each, "return")[1], cells(each, "evaluation")[1]]
            for case, each in zip(LONG, runs, strict=True)
        ]
        print_table("scaling long", ["Task", "Steps", "In training", "Deterministic"], rows)

    def race(self) -> None:
        counts, figure = (2, 8, 32), Figure(figsize=(7, 3.6), layout="constrained")
        runs = self._runs([slow(count, "--set=learner.max_reuse=1") for count in counts])
        pairs = list(zip(counts, runs, strict=True))
        rows = [[count, *cells(each, "seconds"), *cells(each, "steps")] for count, each in pairs]
        print_table("scaling race", ["Workers", "Seconds", "By seed", "Steps", "By seed"], rows)

        axes = figure.subplots()
        for color, (count, each) in enumerate(pairs):
            typical = median(run["seconds"] for run in each)
            for index, run in enumerate(each):
                seconds, _, returns = zip(*run["curve"], strict=True)
                label = None if index else f"{count} workers: {typical / 60:.1f} min"
                axes.plot([s / 60 for s in seconds], returns, color=f"C{color}", label=label)
        axes.axhline(GOAL, color="gray", linestyle=":")
        axes.set(xlabel="Minutes from the command's start", ylabel="Return", xlim=0)
        axes.set_title("HalfCheetah, slowed to 10 ms a step; one line for each seed")
        axes.legend(loc="lower right")
        figure.savefig(PAGE.with_name("workers.png"), dpi=110)

    def reuse(self) -> None:
        runs = self._runs([slow(8, "--set=learner.max_reuse=1"), slow(8)])
        rows = [
            [name, *cells(each, "steps"), f"{fmean(run['passes'] for run in each):.1f}"]
            for name, each in zip(("Fixed", "Spare time"), runs, strict=True)
        ]
        print_table("scaling reuse", ["Reuse", "Steps", "By seed", "Mean epochs"], rows)

    def _runs(self, jobs: list[tuple]) -> list[list[dict]]:
        """Each job's runs. Only those that have no result yet are made."""
        keys = [[{"target": t, "seed": n, "options": o} for n in self._seeds] for t, o in jobs]
        missing = [key for by_seed in zip(*keys, strict=True) for key in by_seed]
        missing = [key for key in missing if not self._results.find(**key)]
        with ThreadPoolExecutor(self._parallel) as pool:
            list(pool.map(lambda key: self._results.add(key | train(**key)), missing))
        return [[self._results.find(**key)[0] for key in job] for job in keys]


def slow(workers: int, *options: str) -> tuple[str, list[str]]:
    return "BENCHMARKS/slow_cheetah.yaml", [f"--workers={workers}", *options]


def cells(runs: list[dict], name: str) -> list[str]:
    values = [run[name] for run in runs]
    mean, *each = (f"{value:,.0f}" for value in (fmean(values), *values))
    return [mean, " / ".join(each)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parallel", type=int, default=1, help="runs at a time")
    parser.add_argument("--results", type=Path, default="build/scaling.jsonl")
    arguments = parser.parse_args()
    benchmark = Benchmark(Results(arguments.results), arguments.seeds, arguments.parallel)
    for part in arguments.parts:
        getattr(benchmark, part)()
