"""mjlab's cartpole on the CPU, by dist_pg and by mjlab's own RSL-RL script. It needs mjlab."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tables import PAGE, print_table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dist_pg

TASK, ENVS, STEPS_PER_ITERATION = "Mjlab-Cartpole-Balance", 64, 32
Curve = tuple[np.ndarray, np.ndarray]


def ours(steps: int, seed: int) -> Curve:
    page = PAGE.with_name("gpu-simulators.md").read_text()
    Path("cartpole.py").write_text(re.findall("```python\n(.*?)```", page, re.S)[0])
    settings = {"env_kwargs": {"device": "cpu"}, "sampling": {"envs": ENVS}, "workers": 1}
    result = dist_pg.train("cartpole:make", steps=steps, seed=seed, **settings)
    print(f"Deterministic episodes earn {result.evaluation_return:.1f}.", file=sys.stderr)
    return result.history["episode/return"]


def theirs(steps: int, seed: int) -> Curve:
    per_iteration = ENVS * STEPS_PER_ITERATION
    flags = [f"--env.scene.num-envs={ENVS}", f"--agent.max-iterations={steps // per_iteration}"]
    flags += [f"--agent.seed={seed}", "--agent.logger=tensorboard", "--gpu-ids=None"]
    script = Path(sys.executable).with_name("train")
    subprocess.run([script, TASK, *flags], check=True, stdout=subprocess.DEVNULL)
    [events] = Path("logs").rglob("events.out.*")
    points = EventAccumulator(os.fspath(events)).Reload().Scalars("Train/mean_reward")
    return np.array([((each.step + 1) * per_iteration, each.value) for each in points]).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--seed", type=int, default=1)
    options, rows, figure = parser.parse_args(), [], Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, train in {"dist_pg": ours, "RSL-RL": theirs}.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            started = time.monotonic()
            steps, returns = train(options.steps, options.seed)
        axes.plot(steps, returns, label=name)
        rows.append([name, f"{returns[-1]:.1f}", f"{time.monotonic() - started:.0f}"])
    axes.set(xlabel="Steps", ylabel="Return, of at most 50", xlim=0)
    axes.legend()
    figure.savefig(PAGE.with_name("mjlab.png"), dpi=110)
    print_table("mjlab", ["Trainer", "Last return", "Seconds"], rows)
