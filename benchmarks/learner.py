"""Samples a second through the learner's whole update. Needs neither Ray nor MLflow."""

import argparse
import dataclasses
import time
from statistics import median

import torch

from dist_pg import presets
from dist_pg.launch.settings import resolve
from dist_pg.learning.learner import Learner, choose_device
from dist_pg.policies.agent import Agent
from dist_pg.sampling.sampler import Assignment, Sampler
from dist_pg.sampling.seeds import Seeds

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="HalfCheetah-v5")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config, task = resolve(arguments.target, presets.parse_assignments(arguments.set))
    config, device = config.changed(workers=0, steps=10**12), choose_device(config.device)
    torch.set_num_threads(config.learner.threads)
    learner = Learner(Agent(task.spaces, config.policy, seed=0), config, device, seed=0)
    sampler = Sampler(Assignment(config, task, "gymnasium", Seeds(0, 0)), 0)
    batch = sampler.sample(learner.snapshot(), config.fragment).batch

    seconds = []
    for _ in range(config.learner.window + 20):
        started = time.perf_counter()
        learner.update([dataclasses.replace(batch, version=learner.version)])
        seconds.append(time.perf_counter() - started)
    fresh = batch.steps / median(seconds[config.learner.window :])
    name = torch.cuda.get_device_name() if device.type == "cuda" else "cpu"
    print(f"{name}: {fresh:,.0f} fresh steps/s, {fresh * config.learner.passes:,.0f} samples/s")
