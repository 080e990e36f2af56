"""`device: auto`. Small networks often learn faster on a CPU, so both devices get a short trial."""

import dataclasses
import logging
import math
import time

import numpy as np
import torch

from dist_pg.batch import Batch
from dist_pg.config import Config
from dist_pg.errors import summary
from dist_pg.learning.graphs import CHECKED_UPDATES
from dist_pg.learning.learner import Learner, choose_device
from dist_pg.policies.networks import Agent
from dist_pg.spaces import Spaces

_TIMED_UPDATES, _MOST_MINIBATCHES = 3, 4
_LONG_SECONDS = 1.0
_CPU = torch.device("cpu")

log = logging.getLogger(__name__)


def fastest_device(config: Config, spaces: Spaces) -> torch.device:
    device = choose_device(config.device)
    if config.device != "auto" or device.type == "cpu":
        return device
    try:
        on_gpu = seconds_per_update(config, spaces, device)
    except RuntimeError as error:
        log.warning("The GPU fails (%s), so the learner takes the CPU.", summary(error))
        return _CPU
    on_cpu = seconds_per_update(config, spaces, _CPU)
    chosen = device if on_gpu < on_cpu else _CPU
    times = f"{on_gpu * 1e3:.3g} ms on the GPU and {on_cpu * 1e3:.3g} ms on the CPU"
    log.info("A trial update took %s, so the learner takes %s.", times, chosen.type)
    return chosen


def seconds_per_update(config: Config, spaces: Spaces, device: torch.device) -> float:
    """Of a learner that is then thrown away. It calls none of the user's functions."""
    plain = {"estimator": "gae", "learner.schedule": "constant", "learner.extra_loss": None}
    own = {setting: plain[setting] for setting in config.learner_functions()}
    config = config.changed(**own, **{"guide.dataset": None, "lr": 0, "learner.critic_lr": 0})
    learner = Learner(Agent(spaces, config.policy, seed=0), config, device, seed=0)
    batch, fastest = _made_up_batch(config, spaces), math.inf
    warm_up = 0 if device.type == "cpu" else max(CHECKED_UPDATES, config.learner.window)
    for number in range(warm_up + _TIMED_UPDATES):
        began = time.perf_counter()
        learner.update([dataclasses.replace(batch, version=learner.version)])
        if number >= warm_up:
            fastest = min(fastest, time.perf_counter() - began)
            if fastest > _LONG_SECONDS:
                break
    return fastest


def _made_up_batch(config: Config, spaces: Spaces) -> Batch:
    rows = min(config.fresh_steps, _MOST_MINIBATCHES * config.learner.minibatch)
    shape = steps, columns = config.fragment, math.ceil(rows / config.fragment)
    return Batch(
        version=0,
        observation=spaces.rows.zeros(steps * columns).reshape(*shape, -1),
        action=np.zeros((*shape, spaces.actions.size), np.float32),
        log_prob=np.zeros(shape, np.float32),
        reward=np.random.default_rng(0).standard_normal(shape, np.float32),
        terminated=np.zeros(shape, bool),
        truncated=np.zeros(shape, bool),
        final_observation=spaces.rows.zeros(columns),
        length=np.full(columns, steps),
        memory=np.zeros((columns, config.policy.memory), np.float32),
    )
