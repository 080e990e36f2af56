"""Every setting, with its default, its range and its documentation."""

from dist_pg.config.learning_groups import AgentsConfig, LearnerConfig, PolicyConfig
from dist_pg.config.running_groups import ClusterConfig
from dist_pg.config.settings import QUEUE_DEPTH, Config, restored, validate

__all__ = [
    "QUEUE_DEPTH",
    "AgentsConfig",
    "ClusterConfig",
    "Config",
    "LearnerConfig",
    "PolicyConfig",
    "restored",
    "validate",
]
