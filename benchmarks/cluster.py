"""Scaling, resizing, faults and the driver's costs, on an embedded Ray."""

import argparse
import dataclasses
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean

import psutil
from measuring import DIST_PG
from tables import print_table

SLEEPING = ["sleeping:Sleeping-v0", "--steps=1G", "--set=sampling.envs_per_worker=2"]
HERE = Path(__file__).resolve().parent


@dataclasses.dataclass
class Run:
    process: subprocess.Popen
    folder: Path

    def rows(self) -> list[dict]:
        file = self.folder / "metrics.jsonl"
        lines = file.read_text().splitlines(keepends=True) if file.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def wait_for_workers(self, count: int) -> None:
        while not (rows := self.rows()) or rows[-1]["workers/alive"] != count:
            assert self.process.poll() is None
            time.sleep(0.1)

    def steady(self, seconds: float) -> tuple[float, float]:
        """Steps a second and mean lag, over the next `seconds`."""
        skipped = len(self.rows())
        time.sleep(seconds)
        first, *rest = self.rows()[skipped:]
        speed = (rest[-1]["step"] - first["step"]) / (rest[-1]["time"] - first["time"])
        return speed, fmean(row["lag/mean"] for row in rest)


@contextmanager
def training(*arguments: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder:
        command = [*DIST_PG, "train", "--out=run", "--tracking-uri=none", "--json", *arguments]
        path = os.pathsep.join([str(HERE), *sys.path])
        process = subprocess.Popen(
            [*command, "--set=run.log_every=1", "--set=evaluation.episodes=0"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path},
            stdout=subprocess.PIPE,
        )
        try:
            yield Run(process, Path(folder) / "run")
        finally:
            process.terminate()
            process.wait()


def scaling() -> None:
    rows = []
    for milliseconds in (25, 10):
        alone = None
        for workers in (1, 32):
            settings = {
                "sampling.fresh_steps": 64 * workers,
                "env_kwargs.seconds": milliseconds / 1e3,
            }
            flags = [f"--set={name}={value}" for name, value in settings.items()]
            with training(*SLEEPING, f"--workers={workers}", *flags) as run:
                run.wait_for_workers(workers)
                time.sleep(4)
                speed, lag = run.steady(20)
            alone = alone or speed
            figures = f"{speed:,.0f}", f"{speed / alone / workers:.0%}", f"{lag:.1f}"
            rows.append([milliseconds, workers, 64 * workers, *figures])
    header = ["Sleep, ms", "Workers", "Fresh steps", "Steps/s", "Of linear", "Lag"]
    print_table("cluster scaling", header, rows)


def resize() -> None:
    with training(*SLEEPING, "--workers=1", "--set=sampling.fresh_steps=64") as run:
        run.wait_for_workers(1)
        for count in (3, 2, 8, 1):
            started = time.perf_counter()
            subprocess.run(
                [*DIST_PG, "scale", run.folder, str(count)], capture_output=True, check=True
            )
            run.wait_for_workers(count)
            print(f"to {count} workers: {time.perf_counter() - started:.1f} s")


def kills() -> None:
    rows = []
    for seed in (1, 2, 3):
        results = []
        for killing in (False, True):
            with training("HalfCheetah-v5", "--steps=500k", f"--seed={seed}") as run:
                run.wait_for_workers(2)
                chooser = random.Random(seed)
                while run.process.poll() is None:
                    with suppress(subprocess.TimeoutExpired):
                        run.process.wait(10)
                    if killing:
                        _kill_a_worker(run.process.pid, chooser)
                results.append(json.load(run.process.stdout))
        returns = [f"{result['return_mean']:,.0f}" for result in results]
        rows.append([seed, *returns, results[1]["worker_restarts"]])
    header = ["Seed", "Return, left alone", "Return, with kills", "Restarts"]
    print_table("cluster kills", header, rows)


def _kill_a_worker(driver: int, chooser: random.Random) -> None:
    with suppress(psutil.Error, IndexError):
        family = psutil.Process(driver).children(recursive=True)
        chooser.choice(
            [each for each in family if "RolloutWorker" in " ".join(each.cmdline())]
        ).kill()


def outage() -> None:
    """In process, so that any wait for MLflow would show in full."""

    class Unavailable(BaseHTTPRequestHandler):
        delay = 0.0

        def do_GET(self) -> None:
            time.sleep(self.delay)
            self.send_error(503)

        def log_message(self, *arguments: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Unavailable)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, reference = f"http://127.0.0.1:{server.server_port}", None
    settings = ["--workers=0", "--set=sampling.fresh_steps=64", "--set=run.flush_timeout=0"]
    for name, uri, delay in (("no MLflow", "none", 0), ("503", url, 0), ("503 after 1 s", url, 1)):
        Unavailable.delay = delay
        with training(*SLEEPING, *settings, f"--tracking-uri={uri}") as run:
            run.wait_for_workers(0)
            speed = run.steady(20)[0]
        reference = reference or speed
        print(f"{name}: {speed / reference:.1%} of the speed")


def costs() -> None:
    """The driver's CPU time, in all its threads, with batches of 16 x 16 steps."""
    import ray
    import torch
    from threadpoolctl import threadpool_limits

    from dist_pg.distributed import messages
    from dist_pg.distributed.connection import connect
    from dist_pg.distributed.hiring import Hiring
    from dist_pg.distributed.pool import WorkerPool
    from dist_pg.experience.batch import grouped
    from dist_pg.learning.cuda import batch_on
    from dist_pg.planning.targets import resolve
    from dist_pg.trainer.beginning import afresh

    def milliseconds(work, times: int) -> float:
        started = time.process_time()
        for _ in range(times):
            work()
        return (time.process_time() - started) / times * 1000

    torch.set_num_threads(1)
    threadpool_limits(1)
    settings = {"workers": 8, "env_kwargs.seconds": 0, "sampling.envs_per_worker": 16}
    beginning = afresh(*resolve("sleeping:Sleeping-v0", settings), 0, None)
    learner, batches = beginning.learner, []
    with (
        connect(8) as connection,
        closing(WorkerPool(Hiring.of(beginning.assignment, connection), learner.config)) as pool,
    ):
        deliveries = pool.deliveries(learner.snapshot())
        while pool.alive < 8:
            next(deliveries)
        receive = milliseconds(lambda: batches.extend(next(deliveries).batches), 1000)
        lay_out = milliseconds(lambda: batch_on(learner.device, grouped(batches)[0]), 3) / 1000
        broadcast = milliseconds(lambda: messages.pack(learner.snapshot()), 200)
        answers = [ray.put(index) for index in range(1000)]
        poll = milliseconds(lambda: ray.wait(answers, num_returns=1000, timeout=0), 20)
    fresh = batches[:8]
    update = milliseconds(
        lambda: learner.update([dataclasses.replace(b, version=learner.version) for b in fresh]), 30
    )
    rows = [
        ["Request and receive a batch", f"{receive:.2f}"],
        ["Lay it out for the replay", f"{lay_out:.2f}"],
        ["Learn from it on one core", f"{update / len(fresh):.1f}"],
        ["Publish a snapshot, once an update", f"{broadcast:.2f}"],
        ["Poll 1,000 workers", f"{poll:.1f}"],
    ]
    print_table("cluster costs", ["Work", "ms"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scaling, resize, kills, outage, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()
