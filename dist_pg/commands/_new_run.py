"""The config of a new run, which takes the shape of its networks from `init_from`, if any."""

import logging
from typing import Any

from dist_pg import presets
from dist_pg.config import Config, PolicyConfig, changes
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.planning import targets
from dist_pg.tracking import lookup

log = logging.getLogger(__name__)


def resolve(target: str, settings: dict[str, Any], tracking_uri: str | None) -> tuple[Config, Task]:
    source = presets.resolve(target, settings).init_from
    if not source:
        return targets.resolve(target, settings)
    given = changes.named_in(presets.given_settings(target, settings))
    implied = _shape_of(source, tracking_uri)
    if "policy.initial_std" in given:
        implied["policy.keep_std"] = False
    if "policy.input_gain" in given:
        log.warning("policy.input_gain has no effect, since the weights come from init_from.")
    return targets.resolve(target, {n: implied[n] for n in implied if n not in given} | settings)


def _shape_of(run: str, tracking_uri: str | None) -> dict[str, Any]:
    from dist_pg.storage import checkpoints

    try:
        stored = checkpoints.read_newest(lookup.find(run, tracking_uri)).config.policy
    except InputError:  # A run that `run.key` picks up needs no source. A new one says so later.
        return {}
    return {f"policy.{name}": getattr(stored, name) for name in PolicyConfig.SHAPE}
