"""Whole runs of `dist-pg train` with default settings: return, speed, start-up and memory.

Speed is given as a multiple of one core that only steps Gymnasium's vector environment, timed
just before and just after the run. Memory is the PSS of the command and all its children.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import gymnasium
import psutil

from dist_pg.envs import task

DIST_PG = [sys.executable, "-m", "dist_pg"]


def gymnasium_speed(name: str, seconds: float = 3) -> float:
    envs = gymnasium.vector.SyncVectorEnv([task.find(name, {}).make] * 32)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(64)]
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        envs.step(actions[steps % len(actions)])
        steps += 1
    return steps * envs.num_envs / (time.perf_counter() - started)


def help_seconds(*command: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([*DIST_PG, *command, "--help"], check=True, capture_output=True)
        return time.perf_counter() - started

    return median(once() for _ in range(5))


def megabytes(process: psutil.Process) -> float:
    total = 0
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6


def train(name: str, seed: int, options: list[str]) -> dict:
    """In a new folder, so that start-up includes making the MLflow store."""
    with tempfile.TemporaryDirectory() as folder:
        baseline, started, memory = gymnasium_speed(name), time.time(), []
        command = [*DIST_PG, "train", name, "--seed", str(seed), "--json", *options]
        run = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
        while run.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                memory.append((time.time(), megabytes(psutil.Process(run.pid))))
                run.wait(5)
        result = json.loads(run.stdout.read())
        lines = (Path(result.pop("run_dir")) / "metrics.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if "lag/mean" in row]
    warm = next((row for row in rows if row["step"] >= 100_000), rows[-1])["time"]
    later = [size for when, size in memory if warm <= when <= rows[-1]["time"]] or [0]
    return result | {
        "env": name,
        "seed": seed,
        "gymnasium_steps_per_s": (baseline + gymnasium_speed(name)) / 2,
        "first_update_s": rows[0]["time"] - started,
        "megabytes": {"100k": later[0], "end": later[-1], "peak": max(mb for _, mb in memory)},
        "curve": [(row["step"], row["episode/return"]) for row in rows if "episode/return" in row],
    }


def table_row(run: dict) -> str:
    cells = [
        run["env"],
        run["seed"],
        f"{run['return_mean']:,.0f}",
        f"{run['lag_mean']:.1f}",
        f"{run['steps_per_s']:,.0f}",
        f"{run['steps_per_s'] / run['gymnasium_steps_per_s']:.2f}",
        f"{run['first_update_s']:.1f}",
        " / ".join(f"{size:,.0f}" for size in run["megabytes"].values()),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def plot(runs: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(dict.fromkeys(run["env"] for run in runs))
    figure = Figure(figsize=(4.5 * len(names), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for run in (run for run in runs if run["env"] == name):
            steps, returns = zip(*run["curve"], strict=True)
            axes.plot([step / 1e6 for step in steps], returns, label=f"seed {run['seed']}")
        axes.set(title=name, xlabel="million steps", ylabel="return, last 32 episodes")
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to train.")
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--plot", type=Path, help="a PNG file for the learning curves")
    parser.add_argument("--data", type=Path, help="a JSON file for everything measured")
    arguments, options = parser.parse_known_args()
    print(f"--help: {help_seconds():.2f} s; train --help: {help_seconds('train'):.2f} s\n")
    print(
        "| Task | Seed | Return | Lag | Steps/s | Times Gymnasium | First update, s "
        f"| MB at 100k / end / peak |\n{'|---' * 8}|"
    )
    runs = []
    for name in arguments.tasks:
        for seed in arguments.seeds:
            runs.append(train(name, seed, options))
            print(table_row(runs[-1]), flush=True)
            if arguments.data:
                arguments.data.write_text(json.dumps(runs))
    if arguments.plot:
        plot(runs, arguments.plot)
