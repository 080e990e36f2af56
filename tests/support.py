"""Small runs and their parts, as the product wires them."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import dist_pg
from dist_pg.envs import backends
from dist_pg.experience.batch import Batch
from dist_pg.learning.learner import Learner
from dist_pg.planning.targets import resolve
from dist_pg.policies.networks import Agent
from dist_pg.sampling.sampler import Assignment, Sampler
from dist_pg.sampling.seeds import Seeds
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests/samples"
CPU = torch.device("cpu")
DIST_PG = [sys.executable, "-m", "dist_pg"]
SMALL = {
    "workers": 0,
    "device": "cpu",
    "sampling.envs_per_worker": 4,
    "sampling.fresh_steps": 64,
    "sampling.stagger": False,
    "learner.minibatch": 64,
    "learner.passes": 2,
    "learner.critic_passes": 2,
    "learner.early_entropy_bonus": 0,
    "run.log_every": 1,
    "run.log_model": False,
    "evaluation.episodes": 0,
}


def toy(name):
    return (
        name
        if not isinstance(name, str) or "-v" in name or ":" in name
        else f"tests.toys:{name}-v0"
    )


def flags(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def train(name, **settings):
    return dist_pg.train(toy(name), **{"tracking_uri": "none"} | SMALL | settings)


def assignment(name, **settings):
    config, task = resolve(toy(name), SMALL | settings)
    return Assignment(
        config, task, backends.choose(task, config.sampling.backend)[0], Seeds(config.seed, 0)
    )


def parts(name, device=CPU, **settings):
    shared = assignment(name, **settings)
    agent = Agent(shared.task.spaces, shared.config.policy, seed=0)
    return Learner(agent, shared.config, device, seed=0), Sampler(shared, worker=0)


def shake(module, size=0.3, seed=0):
    """Move every weight, so that nothing is zero by initialization."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        noise = torch.randn(parameter.shape, generator=generator, dtype=parameter.dtype)
        parameter.data += size * noise.to(parameter.device)


def batch_of(observation, *, version=0, dtype=np.float32, **given):
    """A batch of `[T, B, features]` observations; whatever is not given is zero."""
    observation = np.asarray(observation, dtype)
    steps, columns, features = observation.shape
    fields = {
        "action": np.zeros((steps, columns, 1), dtype),
        "log_prob": np.full((steps, columns), np.log(0.5), dtype),
        "reward": np.zeros((steps, columns), dtype),
        "terminated": np.zeros((steps, columns), bool),
        "truncated": np.zeros((steps, columns), bool),
        "length": np.full(columns, steps),
        "memory": np.zeros((columns, 0), dtype),
    }
    final = given.pop("final_observation", None)
    fields |= {name: np.asarray(value, fields[name].dtype) for name, value in given.items()}
    segments = (fields["terminated"] | fields["truncated"])[:-1].sum() + columns
    final = np.zeros((segments, features)) if final is None else final
    return Batch(version, observation, final_observation=np.asarray(final, dtype), **fields)


def newest(run_dir):
    return checkpoints.read_newest(RunFolder(Path(run_dir)))


def metrics(run_dir):
    lines = (Path(run_dir) / "metrics.jsonl").read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.endswith("\n")]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return found


def has_trained(run_dir):
    return (Path(run_dir) / "metrics.jsonl").exists() and metrics(run_dir)


def spawn(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([*DIST_PG, *map(str, arguments)], start_new_session=True, **options)
