"""One worker's speed, policy included, as a share of bare `mujoco.batch` stepping.

The bare loop replays the very states and controls that the worker went through, because the
cost of physics depends on the contacts. The two take turns, and the median ratio is reported.
"""

import argparse
import time
from statistics import median

from mujoco.batch import Batch
from threadpoolctl import threadpool_limits

from dist_pg.launch.settings import resolve
from dist_pg.policies.agent import Agent
from dist_pg.sampling.sampler import Assignment, Sampler
from dist_pg.sampling.seeds import Seeds

TASKS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]


def measure(name: str, rounds: int) -> tuple[float, float, float]:
    config, task = resolve(name, {})
    assignment = Assignment(config, task, "mujoco.batch", Seeds(0, 0))
    snapshot = Agent(task.spaces, config.policy, seed=0).actor.snapshot(0)
    worker, twin = Sampler(assignment, 0), Sampler(assignment, 0)
    physics, states = twin._envs._physics, []
    step = physics.step
    physics.step = lambda ids, nstep: states.append(physics.state.copy()) or step(ids, nstep)
    bare, frame_skip = (
        Batch(physics.model, physics.nsim, nthread=1),
        task.make().unwrapped.frame_skip,
    )

    speeds = []
    for _ in range(rounds):
        states.clear()
        twin.sample(snapshot, config.fragment)
        delivery = worker.sample(snapshot, config.fragment)
        started = time.perf_counter()
        for state in states:
            bare.state[:] = state
            bare.step(nstep=frame_skip)
        steps = delivery.batch.steps
        speeds.append((steps / delivery.busy_seconds, steps / (time.perf_counter() - started)))
    ours, limit = zip(*speeds, strict=True)
    return median(ours), median(limit), median(mine / most for mine, most in speeds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=TASKS)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    threadpool_limits(1)
    print("| Task | Worker, steps/s | Bare physics, steps/s | Share |\n|---|---|---|---|")
    for name in arguments.tasks:
        ours, limit, share = measure(name, arguments.rounds)
        print(f"| {name} | {ours:,.0f} | {limit:,.0f} | {share:.0%} |", flush=True)
