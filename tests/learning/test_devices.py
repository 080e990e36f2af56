"""The CUDA path. On torch's `meta` device, which holds no data, any read by the host fails."""

import dataclasses

import numpy as np
import pytest
import torch

from dist_pg.learning.minibatches import Shuffler
from dist_pg.learning.rules import RULES, Update
from dist_pg.learning.scoring import score
from dist_pg.learning.steps import Steps
from tests.support import parts

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("memory", [0, 3])
def test_scoring_and_the_minibatch_loops_never_read_from_the_device(continuous, memory):
    settings = {"env_kwargs": {"continuous": continuous}, "policy": {"memory": memory}}
    on_cpu, sampler = parts("Ragged", **settings)
    batch = sampler.sample(on_cpu.snapshot(), 4).batch
    # Moving a module to `meta` replaces its parameters, so the agent is built there.
    with torch.device("meta"):
        learner, _ = parts("Ragged", torch.device("meta"), **settings)
    with torch.no_grad():
        scored = score(learner.agent, Steps.from_batch(batch, learner.device), learner.config)
        actor, shuffler = learner.optimizers["actor"], Shuffler(64, np.random.default_rng(0))
        RULES["clip"](Update(learner.agent.actor, actor, scored, learner.config, 16, 1, shuffler))
        learner._fit_critic(scored, 16)
    assert [adam.state()["count"] for adam in learner.optimizers.values()] == [2, 2]
    with pytest.raises(RuntimeError, match="meta"):
        scored.weight.sum().item()


@needs_gpu
@pytest.mark.parametrize("update", RULES)
@pytest.mark.parametrize("memory", [0, 3])
def test_a_gpu_learns_what_the_cpu_learns(update, memory):
    settings = {"env_kwargs": {"continuous": True}, "policy": {"memory": memory}, "update": update}
    on_cpu, sampler = parts("Ragged", **settings)
    on_gpu, _ = parts("Ragged", torch.device("cuda"), **settings)
    for _ in range(3):
        batch = sampler.sample(on_cpu.snapshot(), 16).batch
        on_cpu.update([batch])
        on_gpu.update([batch])
    snapshots = (dataclasses.asdict(learner.snapshot()) for learner in (on_gpu, on_cpu))
    torch.testing.assert_close(*snapshots, rtol=1e-2, atol=2e-3)
    assert all(entry.steps.reward.is_cuda for entry in on_gpu._replay.usable(on_gpu.version, 9))
