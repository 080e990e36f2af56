"""The time outside training: a default run of two updates, as multiples of importing torch."""

import argparse
import subprocess
import sys
import time
from statistics import median

from measuring import DIST_PG, watch
from tables import print_table

COMMAND = [*DIST_PG, "train", "HalfCheetah-v5", "--steps=2048", "--out=run"]


def one_round() -> tuple[float, float, float, float]:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    importing = time.perf_counter() - began
    # Reading the memory slows a run, so another one is timed.
    megabytes = watch(COMMAND, poll_seconds=0.5)["peak_megabytes"]
    run = watch(COMMAND, poll_seconds=600)
    first_update = run["rows"][0]["time"]
    return importing, first_update / importing, run["seconds"] / importing, megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = [one_round() for _ in range(parser.parse_args().rounds)]
    importing, first_update, whole, megabytes = map(median, zip(*rounds, strict=True))
    print_table(
        "starting",
        ["Importing torch, s", "To the first update", "To the exit", "Peak MB"],
        [[f"{importing:.2f}", f"{first_update:.1f}", f"{whole:.1f}", f"{megabytes:,.0f}"]],
    )
