"""Distributed policy gradients from stale, reused batches."""

import importlib
from typing import TYPE_CHECKING

from dist_pg import estimators
from dist_pg.errors import InputError, TrainingError
from dist_pg.process import caller_state
from dist_pg.version import __version__ as __version__

__all__ = [
    "Evaluation",
    "InputError",
    "LossBatch",
    "MujocoTask",
    "Policy",
    "Result",
    "Run",
    "TrainingError",
    "estimators",
    "evaluate",
    "load",
    "make",
    "resume",
    "train",
]

_MODULES = {
    "Evaluation": "dist_pg.evaluation.in_environment",
    "LossBatch": "dist_pg.learning.extra_loss",
    "MujocoTask": "dist_pg.envs.batched.mujoco_task",
    "Policy": "dist_pg.policies.loaded_policy",
    "Result": "dist_pg.trainer.result",
    "Run": "dist_pg.trainer.callbacks",
    "evaluate": "dist_pg.commands.evaluate",
    "load": "dist_pg.commands.load",
    "make": "dist_pg.commands.make",
    "resume": "dist_pg.commands.resume",
    "train": "dist_pg.commands.train",
}

if TYPE_CHECKING:
    from dist_pg.commands.evaluate import evaluate
    from dist_pg.commands.load import load
    from dist_pg.commands.make import make
    from dist_pg.commands.resume import resume
    from dist_pg.commands.train import train
    from dist_pg.envs.batched.mujoco_task import MujocoTask
    from dist_pg.evaluation.in_environment import Evaluation
    from dist_pg.learning.extra_loss import LossBatch
    from dist_pg.policies.loaded_policy import Policy
    from dist_pg.trainer.callbacks import Run
    from dist_pg.trainer.result import Result
else:

    def __getattr__(name: str) -> object:
        # Imported on first use: torch takes seconds, and `dist-pg --help` needs none of it.
        if name not in _MODULES:
            raise AttributeError(f"module 'dist_pg' has no attribute '{name}'")
        with caller_state.preserved():
            return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
