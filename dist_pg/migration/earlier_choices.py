"""What an earlier release would have chosen for a run. This is a record, and never changes."""

import functools
import math
from pathlib import Path

from dist_pg.config import yaml_text
from dist_pg.config.layers import Settings
from dist_pg.config.settings import dotted
from dist_pg.estimators.table import WHOLE_EPISODES
from dist_pg.spaces import Outline


def of_release(version: int, run: Settings, task: Outline | None) -> Settings:
    """`run` has all its settings, and both it and the result go by dotted name."""
    table = _defaults()[version]
    episodes = "whole episodes" if run["estimator"] in WHOLE_EPISODES else ""
    values = dotted(table["any"]) | (_derived_by_2(run, task) if task and version == 2 else {})
    for key in (run["env"].removeprefix("envpool:"), run["update"], episodes):
        values |= dotted(table.get(key, {}))
    return values


def _derived_by_2(run: Settings, task: Outline) -> Settings:
    steps, fresh, spaces = run["steps"], run["sampling.fresh_steps"], task.spaces
    leaves, boxes = spaces.of_actor.observations.leaves, spaces.actions.continuous
    inputs = max(sum(leaf.size for leaf in leaves if leaf.image_axis is None), 17)
    gain, narrowness = math.sqrt(17 / inputs), min(64 / max(run["policy.hidden"], default=1), 1)
    batch = 2 ** round(math.log2(0.8 * math.sqrt(steps * max(spaces.actions.size, 6))))
    lanes = min(max(2 ** int(math.log2(2 * fresh) / 2), 32), 4096)
    size = inputs * steps
    values = {
        "sampling.fresh_steps": max(batch, 1024),
        "sampling.envs": math.ceil(lanes / task.agents),
        "learner.minibatch": 512 if fresh < 2048 else max(fresh // 4, 1024),
        "learner.window": 4 if fresh < 4096 else 2,
        "policy.hidden": [64, 64] if size < 1e8 else [128, 128] if size < 3e8 else [256, 128],
        "policy.input_gain": float(f"{gain:.2g}"),
        "lr": float(f"{1e-3 * math.sqrt(narrowness) * gain**0.2:.2g}"),
        "learner.critic_lr": float(f"{4e-3 * narrowness:.2g}"),
    }
    if boxes:
        values["gae_lambda"] = 0.9
        values |= {"policy.initial_std": 0.6} if boxes < 6 else {}
    if spaces.rows.has_pixels and run["update"] in ("clip", "ppo"):
        values |= {"gamma": 0.99, "policy.shared_encoder": True}
        values |= {"learner.minibatch": 256, "learner.window": 1, "learner.passes": 3}
        values |= {"evaluation.every": 300, "evaluation.timeout": 300}
    if task.longest_episode and task.longest_episode <= 100:
        values["gamma"] = max(round(1 - 2.5 / task.longest_episode, 3), 0.9)
    return values


@functools.cache
def _defaults() -> dict[int, Settings]:
    return yaml_text.read(Path(__file__).with_name("earlier_defaults.yaml"))
