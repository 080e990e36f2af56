"""Where the learner runs. Small networks may be faster on a CPU, so `auto` holds a short trial."""

import dataclasses
import logging
import math
import time

import numpy as np
import torch

from dist_pg.config import Config
from dist_pg.errors import InputError, summary
from dist_pg.experience.batch import MAIN_POLICY, Batch
from dist_pg.experience.blank import blank_batch
from dist_pg.learning.graphs import CHECKED_UPDATES
from dist_pg.learning.learner import Learner
from dist_pg.policies.networks import ActorCritic
from dist_pg.spaces import Spaces

_TIMED_UPDATES, _MOST_MINIBATCHES, _LONGEST_WINDOW = 3, 4, 4
_LONG_SECONDS = 1.0
_CPU = torch.device("cpu")

log = logging.getLogger(__name__)


def choose_device(setting: str) -> torch.device:
    """With no trial: under `auto`, a GPU if there is one."""
    if setting == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device is cuda, but torch {torch.__version__} finds no GPU here.")
    return torch.device("cuda" if setting != "cpu" and torch.cuda.is_available() else "cpu")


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
    own: dict[str, object] = {setting: plain[setting] for setting in config.learner_functions()}
    if config.learner.extra_loss:  # With one, the real learner cannot use graphs.
        own["learner.cuda_graphs"] = False
    if config.teacher or config.learner.symmetry:
        own |= {"teacher": None, "learner.reward_weight": 1, "learner.symmetry": 0}
    config = config.changed(**own, **{"guide.dataset": None, "lr": 0, "learner.critic_lr": 0})
    networks = ActorCritic(spaces, config.policy, seed=0)
    learner = Learner({MAIN_POLICY: networks}, config, device, seed=0)
    batch, seconds = _made_up_batch(config, spaces, networks.actor.memory_width), []
    warm_up = max(CHECKED_UPDATES, min(config.learner.window, _LONGEST_WINDOW))
    for _ in range(warm_up + _TIMED_UPDATES):
        began = time.perf_counter()
        learner.update([dataclasses.replace(batch, version=learner.version)])
        seconds.append(time.perf_counter() - began)
        if device.type == "cpu" and seconds[-1] > _LONG_SECONDS:  # It would get no faster.
            return seconds[-1]
    return min(seconds[warm_up:])


def _made_up_batch(config: Config, spaces: Spaces, memory_width: int) -> Batch[np.ndarray]:
    rows = min(config.fresh_steps, _MOST_MINIBATCHES * config.learner.minibatch)
    lanes = math.ceil(rows / config.fragment)
    batch = blank_batch(spaces, memory_width, steps=config.fragment, lanes=lanes)
    reward = np.random.default_rng(0).standard_normal(batch.steps, np.float32)
    return dataclasses.replace(batch, reward=reward)
