"""What the driver and each of several learners spend, on an embedded Ray."""

import argparse
import time
from typing import NamedTuple

import psutil
from tables import print_table

from cluster import training


class Spent(NamedTuple):
    milliseconds: float  # of CPU time for an update, in all the process's threads
    megabytes: float  # its own memory at the end


def measure(
    workers: int, learners: int, settings: dict, seconds: float
) -> tuple[list[Spent], dict]:
    """The driver's, then each learner's; and the run's speed, steps in an update and lag."""
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    flags += [f"--workers={workers}", f"--set=learners={learners}", "--set=learner.max_reuse=1"]
    with training("sleeping:Sleeping-v0", "--set=run.checkpoint_every=3600", *flags) as run:
        run.wait_for_workers(workers)
        driver = psutil.Process(run.process.pid)
        family = driver.children(recursive=True)
        processes = [driver, *(x for x in family if "RemoteLearner" in " ".join(x.cmdline()))]

        def after_an_update(later_than: float) -> tuple[dict, list[float]]:
            while (row := run.rows()[-1])["time"] < later_than:
                time.sleep(0.02)
            return row, [sum(each.cpu_times()[:2]) for each in processes]

        first, before = after_an_update(time.time() + seconds / 3)
        last, after = after_an_update(time.time() + seconds)
        updates = last["learner/updates"] - first["learner/updates"]
        spent = [
            Spent(1000 * (now - then) / updates, each.memory_full_info().uss / 1e6)
            for each, then, now in zip(processes, before, after, strict=True)
        ]
    steps = last["step"] - first["step"]
    speed = steps / (last["time"] - first["time"])
    return spent, {"speed": speed, "fresh": steps / updates, "lag": last["lag/mean"]}


def shares() -> None:
    """Against one learner, which is the driver."""
    rows = []
    for features, hidden in (8, "[64,64]"), (4000, "[64,64]"), (400, "[512,256,128]"):
        settings = {"env_kwargs.features": features, "env_kwargs.seconds": 0, "steps": "100M"}
        settings |= {"policy.hidden": hidden, "sampling.fresh_steps": 8192, "learner.window": 4}
        [alone], _ = measure(2, 1, settings, 15)
        (driver, *ranks), _ = measure(2, 2, settings, 15)
        cells = (
            f"{x.milliseconds:,.0f} ms, {x.megabytes:,.0f} MB" for x in (alone, max(ranks), driver)
        )
        rows.append([features, hidden, *cells])
    header = ["Observation", "Widths", "One learner", "The busier of two", "Their driver"]
    print_table("ranks shares", header, rows)


def crowd() -> None:
    """128 sleeping workers on two learners."""
    rows = []
    for seconds in (0.025, 0.1):
        spent, run = measure(128, 2, {"env_kwargs.seconds": seconds, "steps": "3M"}, 30)
        row = [f"{1000 * seconds:g}", f"{run['speed']:,.0f}", f"{run['speed'] * seconds / 128:.0%}"]
        rows.append([*row, f"{run['lag']:.1f}", *(f"{each.milliseconds:.0f}" for each in spent)])
    header = ["Sleep, ms", "Steps/s", "Of linear", "Lag", "Driver, ms", "Rank 0, ms", "Rank 1, ms"]
    print_table("ranks crowd", header, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shares, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
