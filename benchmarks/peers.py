"""dist_pg beside other trainers, in turn on the same cores.

`speed` gives all the same networks, environments, batch, minibatch and epochs. A race times each
from its command's start to a fixed return.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import contenders
from matplotlib.figure import Figure
from measuring import DIST_PG, Results, curve, watch
from physics import most_steps_per_second
from tables import PAGE, print_table

TUNED = ["rl_games", "sb3", "sample-factory"]  # These publish settings for each task,
RLLIB = ["rllib-ppo", "rllib-appo"]  # and these for HalfCheetah.
PEERS = [*TUNED, "rsl-rl", "unilab", *RLLIB]
SPEED_TASKS = ["HalfCheetah-v5", "Ant-v5", "Humanoid-v5"]
# Close to rl_games' own choices, which suit a CPU.
SAME_WORK = {"envs": 64, "fresh_steps": 4096, "minibatch": 1024, "passes": 5, "hidden": [64, 64]}
OUR_WORK = {
    "sampling.envs": SAME_WORK["envs"],
    "sampling.fresh_steps": SAME_WORK["fresh_steps"],
    "learner.minibatch": SAME_WORK["minibatch"],
    "learner.passes": SAME_WORK["passes"],
    "learner.critic_passes": SAME_WORK["passes"],
    "policy.hidden": SAME_WORK["hidden"],
    "steps": 10**7,
}
START_SECONDS = 300  # A trainer that needs longer has hung.
LOST_BY = 2  # A peer is cut off at this multiple of dist_pg's time.


@dataclass(eq=False)
class Race:
    env: str
    goal: int
    budget: str
    rivals: list[str]

    def __str__(self) -> str:
        return f"{self.env} to {self.goal:,}"


def published(*names: str) -> list[str]:
    return [f"{name}:published" for name in names]


RACES = {
    "cheetah": Race("HalfCheetah-v5", 4000, "1M", [*PEERS, *published(*TUNED, *RLLIB)]),
    "walker": Race("Walker2d-v5", 3000, "1M", [*PEERS, *published(*TUNED)]),
    "humanoid": Race("Humanoid-v5", 5000, "3M", published("rl_games")),
    "sac": Race("HalfCheetah-v5", 8000, "5M", published("sbx-sac")),
}


def recipe(**changes: object) -> dict:
    """For a peer without settings of its own. These suit a synchronous PPO on these tasks."""
    work = {"envs": 64, "steps": 2 * 10**6, "fresh_steps": 8192, "minibatch": 1024, "passes": 6}
    rates = {"gamma": 0.99, "gae_lambda": 0.9, "lr": 1e-3, "std": 0.45}
    return work | rates | {"hidden": [64, 64]} | changes


def ours(env: str, seed: int, *options: str) -> list[str]:
    return [*DIST_PG, "train", env, f"--seed={seed}", "--out=run", *options]


def ours_at_the_same_work(env: str, seed: int) -> list[str]:
    return ours(env, seed, *(f"--set={name}={value}" for name, value in OUR_WORK.items()))


def measure_speed(command: list, seconds: float) -> dict:
    """Counted from the second report with any steps, so start-up and warm-up are left out."""

    def steady(rows: list[dict]) -> list[dict]:
        return [row for row in rows if row["step"]][1:]

    def long_enough(rows: list[dict], elapsed: float) -> bool:
        if elapsed > seconds + START_SECONDS:
            raise TimeoutError(f"{command} reported too little in {elapsed:.0f} s.")
        return bool(rows := steady(rows)) and rows[-1]["time"] - rows[0]["time"] >= seconds

    run = watch(command, long_enough)
    first, *_, last = steady(run.pop("rows"))
    speed = (last["step"] - first["step"]) / (last["time"] - first["time"])
    return run | {"steps": last["step"], "steps_per_s": speed}


def measure_race(command: list, goal: int, limit: float) -> dict:
    def arrival(rows: list[dict]) -> dict | None:
        return next((row for row in rows if row.get("episode/return", 0) >= goal), None)

    run = watch(command, lambda rows, elapsed: elapsed > limit or bool(arrival(rows)))
    rows = [row for row in run.pop("rows") if row["time"] <= limit]
    arrived = arrival(rows)
    rows = rows[: rows.index(arrived) + 1] if arrived else rows
    return run | {"arrival": arrived and arrived["time"], "curve": curve(rows)}


class Benchmark:
    def __init__(self, results: Results, python: Path, seeds: list[int]) -> None:
        self._results, self._python, self._seeds = results, python, seeds

    def speed(self, seconds: float, rivals: list[str] | None) -> None:
        peers = [name for name in PEERS if name in (rivals or PEERS)]
        for seed in self._seeds:
            for env in SPEED_TASKS:
                work = recipe(**SAME_WORK)
                commands = {"dist_pg": ours_at_the_same_work(env, seed)} | {
                    name: contenders.command(self._python, name, env, seed, work) for name in peers
                }
                for name, command in commands.items():
                    key = {"part": "speed", "env": env, "contender": name, "seed": seed}
                    if not self._results.find(**key):
                        self._results.add(key | measure_speed(command, seconds))
        names = [n for n in ("dist_pg", *PEERS) if self._results.find(part="speed", contender=n)]
        rows = [self._speed_row(name) for name in names]
        rows.append(["Physics alone", *map(self._bound_cell, SPEED_TASKS), ""])
        print_table("peers speed", ["Trainer", *SPEED_TASKS, "Peak MB"], rows)

    def race(self, part: str, rivals: list[str] | None) -> None:
        race = RACES[part]
        for name in ("dist_pg", *(each for each in race.rivals if each in (rivals or race.rivals))):
            for seed in self._seeds:
                key = {"part": part, "env": race.env, "contender": name, "seed": seed}
                if self._results.find(**key):
                    continue
                if name == "dist_pg":
                    command, limit = ours(race.env, seed, f"--steps={race.budget}"), math.inf
                else:
                    peer = name.removesuffix(":published")
                    settings = recipe() if peer == name else None
                    command = contenders.command(self._python, peer, race.env, seed, settings)
                    limit = self._limit(part)
                self._results.add(key | measure_race(command, race.goal, limit))

    def show_races(self) -> None:
        """Every race that has results, of this call or an earlier one."""
        parts = [part for part in RACES if self._results.find(part=part)]
        rows = [
            [RACES[part], name, *race_cells(runs)]
            for part in parts
            for name, runs in self._runs_by_contender(part).items()
        ]
        print_table("peers races", ["Race", "Trainer", "Median, s", "By seed", "Peak MB"], rows)
        draw({RACES[part]: self._runs_by_contender(part) for part in parts})

    def _runs_by_contender(self, part: str) -> dict[str, list[dict]]:
        names = ("dist_pg", *RACES[part].rivals)
        return {n: runs for n in names if (runs := self._results.find(part=part, contender=n))}

    def _limit(self, part: str) -> float:
        """A run of dist_pg's that never arrived counts with the time of its whole budget."""
        runs = self._results.find(part=part, contender="dist_pg")
        return LOST_BY * median(run["arrival"] or run["seconds"] for run in runs)

    def _bound_cell(self, env: str) -> str:
        """With dist_pg's share of it."""
        runs = self._results.find(part="speed", env=env, contender="dist_pg")
        key = {"part": "bound", "env": env, "contender": "physics", "seed": runs[0]["seed"]}
        if not self._results.find(**key):
            settings = OUR_WORK | {"seed": key["seed"]}
            self._results.add(
                key | {"most": most_steps_per_second(env, settings, runs[0]["steps"])}
            )
        most = self._results.find(**key)[0]["most"]
        return f"{most:,.0f} ({median(run['steps_per_s'] for run in runs) / most:.0%})"

    def _speed_row(self, name: str) -> list[str]:
        def speeds(env: str, contender: str) -> list[float]:
            runs = self._results.find(part="speed", env=env, contender=contender)
            return [run["steps_per_s"] for run in runs]

        def cell(env: str) -> str:
            own = speeds(env, name)
            text = f"{median(own):,.0f}"
            if name != "dist_pg":
                text += f" ({median(speeds(env, 'dist_pg')) / median(own):.1f})"
            if len(own) > 1:
                text += "<br>" + " / ".join(f"{each:,.0f}" for each in own)
            return text

        runs = self._results.find(part="speed", contender=name)
        return [name, *map(cell, SPEED_TASKS), peak_megabytes(runs)]


def peak_megabytes(runs: list[dict]) -> str:
    return f"{max(run['peak_megabytes'] for run in runs):,.0f}"


def race_cells(runs: list[dict]) -> list[str]:
    def outcome(run: dict) -> str:
        if run["arrival"]:
            return f"{run['arrival']:.0f}"
        return f"({max(point[2] for point in run['curve']):,.0f})" if run["curve"] else "(none)"

    middle = median(run["arrival"] or math.inf for run in runs)
    shown = f"{middle:.0f}" if middle < math.inf else "not reached"
    return [shown, " / ".join(map(outcome, runs)), peak_megabytes(runs)]


def draw(races: dict[Race, dict[str, list[dict]]]) -> None:
    figure, lines = Figure(figsize=(3 * len(races) + 1.5, 3), layout="constrained"), {}
    names = dict.fromkeys(name for runs in races.values() for name in runs if name != "dist_pg")
    colors = {"dist_pg": "black"} | {name: f"C{index}" for index, name in enumerate(names)}
    panels = figure.subplots(1, len(races), squeeze=False)[0]
    for axes, (race, by_contender) in zip(panels, races.items(), strict=True):
        for name, runs in by_contender.items():
            for run in (run for run in runs if run["curve"]):
                seconds, _, returns = zip(*run["curve"], strict=True)
                [lines[name]] = axes.plot(seconds, returns, colors[name], linewidth=1.2)
        axes.axhline(race.goal, color="gray", linestyle=":", linewidth=1)
        axes.set(title=str(race), xlim=0)
    panels[0].set_ylabel("Return")
    figure.supxlabel("Seconds from the command's start", fontsize="medium")
    figure.legend(lines.values(), lines.keys(), loc="outside right center")
    figure.savefig(PAGE.with_name("race.png"), dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["speed", *RACES])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rivals", nargs="+", help="run only these")
    parser.add_argument("--speed-seconds", type=float, default=20)
    parser.add_argument("--python", help="one that has the peers; by default they are installed")
    parser.add_argument("--results", type=Path, default="build/peers.jsonl")
    arguments = parser.parse_args()
    python = arguments.python or contenders.install()
    benchmark = Benchmark(Results(arguments.results), python, arguments.seeds)
    for part in arguments.parts:
        if part == "speed":
            benchmark.speed(arguments.speed_seconds, arguments.rivals)
        else:
            benchmark.race(part, arguments.rivals)
    if set(arguments.parts) & set(RACES):
        benchmark.show_races()
