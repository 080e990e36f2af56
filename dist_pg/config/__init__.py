"""Every setting, with its default, its range and its documentation."""

from dist_pg.config.groups import ClusterConfig, LearnerConfig, PolicyConfig
from dist_pg.config.settings import MONTE_CARLO, QUEUE_DEPTH, Config, Estimator, describe, validate

__all__ = [
    "MONTE_CARLO",
    "QUEUE_DEPTH",
    "ClusterConfig",
    "Config",
    "Estimator",
    "LearnerConfig",
    "PolicyConfig",
    "describe",
    "validate",
]
