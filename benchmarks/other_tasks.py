"""Training on pixels, with a memory and with many agents, beside the usual trainer there."""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import contenders
from matplotlib.figure import Figure
from measuring import DIST_PG, Results, curve, watch
from tables import PAGE, print_table

from dist_pg.planning.targets import resolve

PONG, CHEETAH, TAG = "Pong-v5", "HalfCheetah-v5", "mpe2.simple_tag_v4:parallel_env"
QUIET = ["--tracking-uri=none", "--set=run.log_model=false", "--set=evaluation.episodes=0"]
Until = Callable[[list[dict], float], bool]


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._results = options, Results(options.results)

    def pong(self) -> None:
        """With no settings."""
        command = [*DIST_PG, "train", f"envpool:{PONG}", "--seed=1", "--out=run"]
        _, steps, returns = zip(*self._run("pong", 1, command)["curve"], strict=True)
        print_table("other_tasks pong", ["Steps", "Return"], [[f"{steps[-1]:,}", returns[-1]]])
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        figure.add_subplot(xlabel="Steps", ylabel="Return").plot(steps, returns)
        figure.savefig(PAGE.with_name("pong.png"), dpi=110)

    def pong_speed(self) -> None:
        config = resolve(f"envpool:{PONG}", {})[0]
        recipe = {
            "envs": config.sampling.envs,
            "fresh_steps": config.sampling.fresh_steps,
            "passes": int(config.learner.passes),
            "minibatch": config.learner.minibatch,
            "hidden": config.policy.hidden,
        }
        arguments = [f"envpool:{PONG}", "--set=learner.max_reuse=1"]
        self._speeds("pong_speed", arguments, "sb3-pong", PONG, recipe)

    def recurrent_speed(self) -> None:
        recipe = {"envs": 64, "fresh_steps": 4096, "minibatch": 1024, "passes": 5, "memory": 64}
        settings = {"sampling.envs": 64, "sampling.fresh_steps": 4096, "policy.memory": 64}
        settings |= {"learner.minibatch": 1024, "learner.passes": 5, "learner.critic_passes": 5}
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        recipe["hidden"] = [64, 64]
        self._speeds("recurrent_speed", [CHEETAH, *flags], "sb3-recurrent", CHEETAH, recipe)

    def tag(self) -> None:
        """How soon dist_pg has the return that RLlib has at the end of its time."""
        minutes, rows = self._options.minutes or 5, []
        for seed in self._options.seeds:
            peer = self._run("tag RLlib", seed, self._peer("rllib-mpe", TAG, seed), after(minutes))
            goal = smoothed(peer["curve"])[-1][1]
            command = ours(TAG, "--set=agents.frozen.agent=random", seed=seed)
            own = self._run("tag", seed, command, past(goal, minutes))
            arrival = next((f"{at:.0f}" for at, y in smoothed(own["curve"]) if y >= goal), "never")
            rows.append([seed, f"{goal:.1f}", f"{peer['curve'][-1][0]:.0f}", arrival])
        header = ["Seed", "RLlib's return", "Its seconds", "dist_pg's seconds"]
        print_table("other_tasks tag", header, rows)

    def _speeds(self, part: str, arguments: list[str], peer: str, env: str, recipe: dict) -> None:
        until, runs = after(self._options.minutes or 1), {"dist_pg": [], peer: []}
        for seed in self._options.seeds:
            commands = ours(*arguments, seed=seed), self._peer(peer, env, seed, recipe)
            for name, command in zip(runs, commands, strict=True):
                runs[name].append(self._run(f"{part} {name}", seed, command, until))

        def cells(figure: str) -> list[str]:
            both = [[run[figure] for run in each] for each in runs.values()]
            by_seed = [" / ".join(f"{value:,.0f}" for value in each) for each in both]
            return [*by_seed, f"{median(both[0]) / median(both[1]):.2f}"]

        rows = [["Steps/s", *cells("steps_per_s")], ["Peak MB", *cells("peak_megabytes")]]
        print_table(f"other_tasks {part}", ["", *runs, "Ratio of medians"], rows)

    def _peer(self, name: str, env: str, seed: int = 1, recipe: dict | None = None) -> list:
        python = self._options.python or contenders.install()
        return contenders.command(python, name, env, seed, recipe)

    def _run(self, name: str, seed: int, command: list, until: Until | None = None) -> dict:
        if not self._results.find(name=name, seed=seed):
            run = watch(command, until)
            _, first, *_, last = rows = run.pop("rows")  # The first holds the warm-up.
            speed = (last["step"] - first["step"]) / (last["time"] - first["time"])
            found = {"steps_per_s": speed, "curve": curve(rows, points=100)}
            self._results.add({"name": name, "seed": seed} | run | found)
        return self._results.find(name=name, seed=seed)[0]


def ours(target: str, *options: str, seed: int = 1) -> list[str]:
    return [*DIST_PG, "train", target, f"--seed={seed}", "--out=run", *QUIET, *options]


def after(minutes: float) -> Until:
    return lambda _, seconds: seconds > 60 * minutes


def past(goal: float, minutes: float) -> Until:
    return lambda rows, seconds: (
        seconds > 60 * minutes or any(y >= goal for _, y in smoothed(curve(rows, points=100)))
    )


def smoothed(points: list, width: int = 5) -> list[tuple[float, float]]:
    """Seconds, and the mean return of the last few points: one alone is too often lucky."""
    windows = (points[end - width : end] for end in range(width, len(points) + 1))
    return [(window[-1][0], fmean(point[2] for point in window)) for window in windows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["pong", "pong_speed", "recurrent_speed", "tag"]
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--minutes", type=float, help="for each run that ends by the clock")
    parser.add_argument("--python", help="one that has the peers; by default they are installed")
    parser.add_argument("--results", type=Path, default="build/other_tasks.jsonl")
    arguments = parser.parse_args()
    benchmark = Benchmark(arguments)
    for part in arguments.parts:
        getattr(benchmark, part)()
