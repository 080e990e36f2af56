"""Does each method learn with nothing set but its name? Returns on Ray workers, and a clone's."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import chdir

from tables import print_table

import dist_pg
from dist_pg.commands.collect import collect
from dist_pg.commands.evaluate import evaluate
from dist_pg.commands.imitate import imitate
from dist_pg.distributed.connection import connect
from dist_pg.estimators.table import ESTIMATORS
from dist_pg.learning.rules import RULES

Row = tuple[str, str, float]


def cartpole(seed: int) -> Iterator[Row]:
    for setting, names in {"estimator": ESTIMATORS, "update": RULES}.items():
        for name in names:
            if name != "clip":  # the estimators' runs use it
                run = train("CartPole-v1", seed, steps=400_000, **{setting: name})
                yield "CartPole-v1, 400k steps", f"`{name}`", run.return_mean


def trpo(seed: int) -> Iterator[Row]:
    run = train("HalfCheetah-v5", seed, update="trpo")
    yield "HalfCheetah-v5, 1M steps", "`trpo`", run.return_mean


def clone(seed: int) -> Iterator[Row]:
    teacher = train("Hopper-v5", seed).run_dir
    dataset = collect(teacher, episodes=100, seed=seed, out=None, tracking_uri=None).dataset
    pupil = imitate(dataset, {"seed": seed}, target=None, epochs=100, out=None, tracking_uri="none")
    runs = {"a policy trained for 1M steps": teacher, "its clone, from 100 episodes": pupil.run_dir}
    for role, run in runs.items():
        score = evaluate(run, episodes=20, seed=seed + 1000, tracking_uri=None).return_mean
        yield "Hopper-v5, 20 deterministic episodes", role, score


def train(env: str, seed: int, **settings):
    return dist_pg.train(env, seed=seed, tracking_uri="none", **settings)


if __name__ == "__main__":
    parts = {"cartpole": cartpole, "trpo": trpo, "clone": clone}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with connect(workers=2), tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = [row for part in arguments.parts for row in parts[part](arguments.seed)]
    rows = [[task, method, f"{score:,.0f}"] for task, method, score in found]
    print_table("methods", ["Task", "Method", "Return"], rows)
