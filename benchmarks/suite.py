"""One configuration on many kinds of task, with nothing set but the budget.

A score is 0 for a random policy's return and 1 for the task's reference.
"""

import argparse
import functools
import math
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from statistics import fmean

import numpy as np
from measuring import Results
from scipy import stats
from suite_tasks import GROUPS, HELD_OUT, TASKS
from tables import print_table

import dist_pg
from dist_pg.envs.playing import play_episode
from dist_pg.planning.asking import parse_assignments
from dist_pg.planning.targets import resolve

EPISODES = 20
# A lag of 1 is what two workers have.
IN_PROCESS = {"workers": 0, "lag": 1, "evaluation.episodes": 0, "run.log_model": False}

# Each turns one mechanism off.
ABLATIONS = {
    "Defaults": {},
    "Fixed horizon": {"gamma": 0.995},
    "Fixed `lr`": {"lr": 1e-3},
    "No exploration": {"learner.exploration": 0},
    "Half the reuse": {"learner.passes": 6, "learner.critic_passes": 6, "learner.window": 4},
}


def train(key: dict) -> dict:
    task, started = TASKS[key["task"]], time.process_time()
    settings = IN_PROCESS | {"steps": task.steps} | task.describing | key["settings"]
    with tempfile.TemporaryDirectory() as folder:
        run = dist_pg.train(
            task.target, out=f"{folder}/run", tracking_uri="none", seed=key["seed"], **settings
        )
        seconds = time.process_time() - started
        earned = dist_pg.evaluate(run, EPISODES).return_mean
    return key | {"return": earned, "training_return": run.return_mean, "cpu_seconds": seconds}


def return_of(name: str, rule: Callable | None) -> float:
    """With no rule, of random actions; with many agents, of one."""
    task = resolve(TASKS[name].target, TASKS[name].describing)[1]
    with task.make() as env:
        env.action_space.seed(0)

        def at_random(observation: object) -> object:
            if task.has_many_agents:
                return {agent: env.action_space.sample() for agent in observation}
            return env.action_space.sample()

        played = [
            play_episode(env, rule or at_random, seed=n, limit=10**4) for n in range(EPISODES)
        ]
    return fmean(sum(each.rewards) for each in played) / task.agents


@functools.cache
def scale(name: str) -> tuple[float, float]:
    """The returns that score 0 and 1."""
    reference = TASKS[name].reference
    return return_of(name, None), return_of(name, reference) if callable(reference) else reference


def interquartile_mean(by_task: list[np.ndarray]) -> str:
    """Each task weighs the same, whatever its count of seeds. The 95% interval draws both anew, as
    a user's task is another."""
    seeds = math.lcm(*map(len, by_task))
    scores, generator = np.array([np.resize(x, seeds) for x in by_task]), np.random.default_rng(0)
    drawn = [
        np.concatenate([np.resize(generator.choice(x, len(x)), seeds) for x in chosen])
        for chosen in (
            [by_task[row] for row in rows]
            for rows in generator.integers(len(by_task), size=(2000, len(by_task)))
        )
    ]
    low, high = np.quantile(stats.trim_mean(drawn, 0.25, axis=1), [0.025, 0.975])
    return f"{stats.trim_mean(scores.ravel(), 0.25):.2f} ({low:.2f} to {high:.2f})"


def show(title: str, runs: dict[str, list[dict]]) -> None:
    rows, scores = [], {}
    for name, own in runs.items():
        returns, (random, reference) = np.array([run["return"] for run in own]), scale(name)
        scores[name] = (returns - random) / (reference - random)
        rows.append(
            [
                f"{name}, held out" if name in HELD_OUT else name,
                f"{random:.4g}",
                f"{reference:.4g}",
                " / ".join(f"{each:.4g}" for each in returns),
                f"{fmean(run['training_return'] for run in own):.4g}",
                f"{scores[name].mean():.2f}",
                f"{fmean(run['cpu_seconds'] for run in own):.0f}",
            ]
        )
    for group in ("tuning", "held-out", "all"):
        if chosen := [scores[name] for name in GROUPS[group] if name in scores]:
            mean = interquartile_mean(chosen)
            rows.append([f"Interquartile mean, {group}", "", "", "", "", mean, ""])
    header = ["Task", "Random", "Reference", "By seed", "In training", "Score", "CPU seconds"]
    print_table(f"suite {title}", header, rows)


def show_ablations(variants: dict[str, dict[str, list[dict]]]) -> None:
    rows = [
        [task, *(" / ".join(f"{run['return']:.4g}" for run in x[task]) for x in variants.values())]
        for task in variants["Defaults"]
    ]
    print_table("suite ablations", ["Task", *variants], rows)


def runs_by_task(
    results: Results, tasks: list[str], seeds: list[int], settings: dict, parallel: int
) -> dict[str, list[dict]]:
    """Only those that have no result yet are made."""
    keys = [{"task": task, "seed": seed, "settings": settings} for seed in seeds for task in tasks]
    with ProcessPoolExecutor(parallel) as pool:
        missing = [pool.submit(train, key) for key in keys if not results.find(**key)]
        for run in as_completed(missing):
            results.add(run.result())
    return {x: [results.find(**key)[0] for key in keys if key["task"] == x] for x in tasks}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=[*GROUPS, *TASKS], metavar="TASK_OR_GROUP")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--ablations", action="store_true", help="turn each mechanism off in turn")
    parser.add_argument("--parallel", type=int, default=1, help="runs at a time")
    parser.add_argument("--results", type=Path, default="build/suite.jsonl")
    options = parser.parse_args()
    names = list(dict.fromkeys(name for x in options.tasks for name in GROUPS.get(x, [x])))
    results, given = Results(options.results), parse_assignments(options.set)
    run = functools.partial(runs_by_task, results, names, options.seeds, parallel=options.parallel)
    if options.ablations:
        show_ablations({name: run(given | off) for name, off in ABLATIONS.items()})
    else:
        show(" ".join([*options.tasks, *options.set]), run(given))
