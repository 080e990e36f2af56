"""Small runs and their parts, as the product wires them."""

import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import dist_pg
from dist_pg.envs.batched.engine import IS_NATIVE
from dist_pg.experience.batch import MAIN_POLICY, from_lanes
from dist_pg.learning.cuda import batch_on
from dist_pg.learning.learner import Learner
from dist_pg.planning.targets import resolve
from dist_pg.policies.networks import ActorCritic
from dist_pg.sampling.sampler import Assignment, Sampler
from dist_pg.storage import checkpoints
from dist_pg.storage.run_folder import RunFolder

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests/samples"
TAXI = next(name for name in gymnasium.registry if name.startswith("Taxi-"))  # v3 or v4
needs_batches = pytest.mark.skipif(not IS_NATIVE, reason="this MuJoCo has no mujoco.batch")
BATCHED = "mujoco.batch" if IS_NATIVE else "gymnasium"
CPU = torch.device("cpu")
DIST_PG = [sys.executable, "-m", "dist_pg"]
# Only sizes, and where it runs. Everything that a user gets by default stays on.
SMALL = {
    "workers": 0,
    "device": "cpu",
    "sampling.envs_per_worker": 4,
    "sampling.fresh_steps": 64,
    "learner.minibatch": 64,
    "run.log_every": 1,
    "evaluation.episodes": 1,
}
# These two come after the training, change none of it, and take seconds in other processes.
NO_EPILOGUE = {"evaluation.episodes": 0, "run.log_model": False}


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


def learn(name, **settings):
    """`train`, for a test that looks only at what was learned."""
    return train(name, **NO_EPILOGUE | settings)


def assignment(name, **settings):
    return Assignment.of(*resolve(toy(name), SMALL | settings))


def parts(name, device=CPU, **settings):
    shared = assignment(name, **settings)
    networks = ActorCritic(shared.task.spaces, shared.config.policy, seed=0)
    learner = Learner({MAIN_POLICY: networks}, shared.config, device, 0, mirror=shared.task.mirror)
    return learner, Sampler(shared, worker=0)


def main(learner):
    """The one row of its table of policies."""
    return learner.policies[MAIN_POLICY]


def on_cpu(batch):
    return batch_on(CPU, batch)


def by_lane(batch, name):
    """A column as one array for each lane."""
    return np.split(getattr(batch, name), np.flatnonzero(batch.opens_lane)[1:])


def by_time(batch, name):
    """A column as `[T, B, ...]`, for lanes of one length."""
    return np.stack(by_lane(batch, name), 1)


def shake(module, size=0.3, seed=0):
    """Move every weight, so that nothing is zero by initialization."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in module.parameters():
        noise = torch.randn(parameter.shape, generator=generator, dtype=parameter.dtype)
        parameter.data += size * noise.to(parameter.device)


def stale_update(name, env_steps=0, **settings):
    """What a rule is given: in float64, on 64 steps from a policy that has since moved."""
    learner, sampler = parts(name, **settings)
    networks = main(learner).networks
    shake(networks)
    batch = on_cpu(sampler.sample(learner.snapshot(), 16).batches[0])
    batch = batch.map(lambda column: column.double() if column.is_floating_point() else column)
    shake(networks, size=0.15, seed=1)
    learner = Learner({MAIN_POLICY: networks.double()}, learner.config, CPU, seed=0)
    return main(learner).prepare([batch], learner.config, 0, env_steps).update


def batch_of(observation, *, version=0, dtype=np.float32, **given):
    """A batch of `[T, B, features]` observations; whatever is not given is zero."""
    observation = np.asarray(observation, dtype)
    steps, lanes, features = observation.shape
    fields = {
        "action": np.zeros((steps, lanes, 1), dtype),
        "log_prob": np.full((steps, lanes), np.log(0.5), dtype),
        "reward": np.zeros((steps, lanes), dtype),
        "terminated": np.zeros((steps, lanes), bool),
        "truncated": np.zeros((steps, lanes), bool),
        "counted": np.ones((steps, lanes), bool),
        "first_memory": np.zeros((lanes, 0), dtype),
    }
    final = given.pop("final_observation", None)
    fields |= {name: np.asarray(value, fields[name].dtype) for name, value in given.items()}
    segments = (fields["terminated"] | fields["truncated"])[:-1].sum() + lanes
    final = np.zeros((segments, features)) if final is None else final
    return from_lanes(
        version=version,
        observation=observation,
        final_observation=np.asarray(final, dtype),
        **fields,
    )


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
