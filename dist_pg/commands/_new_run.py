"""The config of a new run, which inherits from `init_from`, if there is one."""

import logging
from typing import Any

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.planning import targets, trust
from dist_pg.planning.choosing import inherited_from
from dist_pg.tracking import lookup
from dist_pg.tracking.mlflow_run import require_users_tags

log = logging.getLogger(__name__)


def resolve(target: str, settings: dict[str, Any], tracking_uri: str | None) -> tuple[Config, Task]:
    asked = targets.without_task(target, settings)
    require_users_tags(asked.run.tags)
    if not asked.init_from:
        return targets.resolve(target, settings)
    if "policy.input_gain" not in asked.on_auto:
        log.warning("policy.input_gain has no effect, since the weights come from init_from.")
    return targets.resolve(target, settings, _inherited(asked, tracking_uri))


def _inherited(asked: Config, tracking_uri: str | None) -> dict[str, Any]:
    from dist_pg.storage import checkpoints

    try:
        folder = lookup.find(str(asked.init_from), tracking_uri)
        source = checkpoints.read_newest(folder).config
    except InputError:  # A run that `run.key` picks up needs no source. A new one says so later.
        return {}
    if "policy.network" in asked.on_auto:
        trust.require(trust.of_network(source.policy.model_dump()), folder.path)
    return inherited_from(source)
