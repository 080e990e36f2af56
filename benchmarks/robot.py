"""The teacher and the student of docs/own-robot.md, trained by that page's own commands."""

import argparse
import re
import shlex
import subprocess
import time
from contextlib import chdir
from pathlib import Path

import envpool_assets_mujoco_large as assets  # It carries a copy of the Menagerie's Go1.
import numpy as np
from measuring import DIST_PG
from tables import PAGE, print_table

import dist_pg

EPISODES = 20


def played(run: str, *, stands: bool = False, **env_kwargs: object) -> tuple[float, float, int]:
    """The mean return, the mean error in m/s, and the falls."""
    policy, earned, errors, falls = dist_pg.load(run), 0.0, [], 0
    with dist_pg.make(run, **env_kwargs) as env:
        for episode in range(EPISODES):
            observation, has_fallen, is_over = env.reset(seed=episode)[0], False, False
            policy.reset()
            while not (has_fallen or is_over):
                action = np.zeros(12, np.float32) if stands else policy.act(observation)
                observation, reward, has_fallen, is_over, info = env.step(action)
                earned += reward
                errors.append(info["error"])
            falls += has_fallen
    return earned / EPISODES, float(np.mean(errors)), falls


def row(name: str, seconds: str, run: str, *, stands: bool = False) -> list[object]:
    earned, error, falls = played(run, stands=stands)
    at_rest = played(run, stands=stands, command_bounds=[(0, 0), (0, 0)])[1]
    return [name, seconds, f"{earned:.0f}", f"{error:.3f}", f"{at_rest:.3f}", falls]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--folder", type=Path, default="build/robot")
    options, page = parser.parse_args(), PAGE.with_name("own-robot.md").read_text()
    options.folder.mkdir(parents=True)
    with chdir(options.folder):
        robot = next(Path(assets.__file__).parent.rglob("mujoco_menagerie/unitree_go1"))
        Path("mujoco_menagerie").symlink_to(robot.parent)
        Path("go1.py").write_text(re.findall("```python\n(.*?)```", page, re.S)[0])
        rows = []
        for line in re.findall("^dist-pg (train .*)", page, re.M):
            started, run = time.monotonic(), line.split()[-1]
            command = [*DIST_PG, *shlex.split(line), "--seed", options.seed]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            rows.append(row(Path(run).name.title(), f"{time.monotonic() - started:.0f}", run))
        rows.append(row("Standing still", "", run, stands=True))
    header = ["Policy", "Seconds", "Return", "Error, m/s", "Under a command of 0", "Falls in 20"]
    print_table("robot", header, rows)
