"""One worker's speed, policy included, as a share of bare `mujoco.batch` stepping.

The bare loops replay the very states and controls that the worker went through, because the
cost of physics depends on the contacts. One steps Gymnasium's model as MuJoCo's package does by
default. The other has the worker's own savings: no profiler, listed contact pairs and no islands.
The three take turns, and the median ratios are reported.
"""

import argparse
import time
from statistics import median

import mujoco
from mujoco.batch import Batch
from tables import print_table
from threadpoolctl import threadpool_limits

from dist_pg.envs.batched import BY_ENTRY_POINT
from dist_pg.envs.batched.stepping import stop_profiler
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.experience.snapshot import Snapshot
from dist_pg.planning.targets import resolve
from dist_pg.policies.networks import ActorCritic
from dist_pg.sampling.sampler import Assignment, Sampler

TASKS = [f"{batched.__name__}-v5" for batched in BY_ENTRY_POINT.values()]


def replay_seconds(physics: Batch, states: list, frame_skip: int) -> float:
    started = time.perf_counter()
    for state in states:
        physics.state[:] = state
        physics.step(nstep=frame_skip)
    return time.perf_counter() - started


def measure(name: str, rounds: int) -> list[float]:
    config, task = resolve(name, {})
    assignment = Assignment.of(config, task)
    weights = ActorCritic(task.spaces, config.policy, seed=0).actor.weights()
    snapshot = Snapshot(0, {MAIN_POLICY: weights})
    worker, twin = Sampler(assignment, 0), Sampler(assignment, 0)
    physics, states, original = twin._envs._physics, [], task.make().unwrapped
    step = physics.step
    physics.step = lambda ids, nstep: states.append(physics.state.copy()) or step(ids, nstep)
    stock, lean = (Batch(each.model, physics.nsim, nthread=1) for each in (original, physics))

    rows = []
    for _ in range(rounds):
        states.clear()
        twin.sample(snapshot, config.fragment)
        mujoco.set_mjcb_time(None)  # the package's default clock
        stock_seconds = replay_seconds(stock, states, original.frame_skip)
        stop_profiler()
        delivery = worker.sample(snapshot, config.fragment)
        lean_seconds = replay_seconds(lean, states, original.frame_skip)
        amounts = delivery.batches[0].steps, stock_seconds, lean_seconds
        rows.append([amount / delivery.busy_seconds for amount in amounts])
    return [median(column) for column in zip(*rows, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    threadpool_limits(1)
    rows = []
    for name in arguments.tasks:
        speed, of_stock, of_lean = measure(name, arguments.rounds)
        rows.append([name, f"{speed:,.0f}", f"{of_stock:.0%}", f"{of_lean:.0%}"])
    header = ["Task", "Worker, steps/s", "Of bare stepping", "Of bare stepping with its savings"]
    print_table("sampling", header, rows)
