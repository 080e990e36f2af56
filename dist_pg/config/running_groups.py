"""The groups of settings that say how a run is carried out, declared as `fields.py` says."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from dist_pg.config.fields import DERIVED, FIXED, Group, setting
from dist_pg.config.value_types import (
    Arguments,
    Count,
    Real,
    Text,
)
from dist_pg.process import secret_values

MAX_WORKERS = 10_000
MAX_ENVS_PER_WORKER = 65_536
_SECRET_NAME = re.compile(
    "PASSWORD|SECRET|TOKEN|CREDENTIAL|_KEY(_|$)|CONNECTION_STRING", re.IGNORECASE
)

# What MLflow takes as the name of a tag or a metric.
MLFLOW_NAME = r"^\w([\w :-]|[./]\w)*$"


class SamplingConfig(Group):
    fresh_steps: Count = setting(
        2048,
        "New environment steps per update. On `auto` they grow where there are too many workers"
        " for them.",
        DERIVED,
        ge=1,
    )
    envs: Count = setting(
        32,
        "The run's environments, which its workers share out. Each worker has at least one.",
        DERIVED,
        ge=1,
    )
    envs_per_worker: Count | None = setting(
        None,
        "In place of `sampling.envs`: each worker has this many, so more workers mean more "
        "environments.",
        ge=1,
        le=MAX_ENVS_PER_WORKER,
    )
    stagger: bool = setting(
        True, "Cut first episodes short at different times, to spread episodes' ages."
    )
    min_fragment: Count = setting(
        16,
        "Fragments shrink as environments are added, down to this many steps. Each agent's step"
        " counts as one.",
        DERIVED,
        ge=1,
    )
    whole_episodes: bool = setting(
        False, "Sample each episode from start to end under one policy.", DERIVED
    )
    episode_limit: Count = setting(
        10_000,
        "With no time limit in the environment: the longest whole episode, "
        "and where evaluation cuts one.",
        ge=1,
    )
    backend: Literal["auto", "gymnasium"] = setting(
        "auto", "`auto` uses batched MuJoCo where it matches Gymnasium's task."
    )
    timeout: Real = setting(
        600.0, "Seconds a worker may take over one batch before it is replaced.", gt=0
    )


class EvaluationConfig(Group):
    episodes: Count = setting(5, "Episodes each time; 0 for none.", DERIVED, ge=0)
    every: Real = setting(60.0, "Seconds between evaluations; one more at the end.", DERIVED, ge=0)
    timeout: Real = setting(
        60.0,
        "Seconds that an evaluation or a video may take. On `auto`, only that it may stand still.",
        DERIVED,
        gt=0,
    )
    env_kwargs: Arguments = setting({}, "Laid over `env_kwargs` in evaluations and videos.")
    video: bool = setting(False, "Film an episode each time.")
    video_steps: Count = setting(500, "The longest such video.", ge=1)


class ClusterConfig(Group):
    min_workers: Count = setting(1, "For `workers: auto`.", ge=1, le=MAX_WORKERS)
    max_workers: Count | None = setting(
        None,
        "For `workers: auto`; by default this machine's cores, or 64 on a cluster, "
        "but no more than the budget can use.",
        ge=1,
        le=MAX_WORKERS,
    )
    cpus_per_worker: Real = setting(
        1.0, "What each worker reserves on a cluster, and the threads that it may use.", ge=0
    )
    gpus_per_worker: Real = setting(
        0.0, "GPUs that each worker reserves on a cluster, for its simulator.", ge=0
    )
    memory_per_worker: Count | None = setting(None, "Its memory in bytes, as in 2G.", ge=1)
    pip: list[str] = setting([], "Packages that a job installs for the environment.")
    env_vars: dict[str, Text] = setting({}, "Variables for the environment.")
    include: list[str] = setting([], "Globs to ship though hidden or git-ignored.")

    @property
    def threads_per_worker(self) -> int:
        return max(int(self.cpus_per_worker), 1)

    @property
    def public_variables(self) -> dict[str, str]:
        """Those of `env_vars` that Ray's dashboard may show."""
        return {n: value for n, value in self.env_vars.items() if not secret_values.named_in(value)}

    @field_validator("gpus_per_worker")
    @classmethod
    def _refuse_what_ray_cannot_reserve(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("should be a share of one GPU, or a whole number")
        return gpus

    @field_validator("env_vars")
    @classmethod
    def _refuse_secrets(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            is_secret = _SECRET_NAME.search(name) or re.search("://[^/]*:[^/]*@", value)
            if is_secret and not secret_values.named_in(value):
                raise ValueError(
                    f"would show {name} in Ray's dashboard and in MLflow; "
                    f"set it in your own environment, and give '${{env:{name}}}' in its place"
                )
        return variables


class RunConfig(Group):
    experiment: Text = setting(
        "dist_pg", "The MLflow experiment.", FIXED, min_length=1, max_length=250
    )
    name: Text | None = setting(
        None, "The run's name in MLflow; by default its folder's.", FIXED, max_length=250
    )
    tags: dict[
        Annotated[str, Field(pattern=MLFLOW_NAME, max_length=250)],
        Annotated[Text, Field(max_length=5000)],
    ] = setting({}, "Tags in MLflow.")
    key: Text | None = setting(
        None, "Training again with the same key picks the run up, as a restarted job must.", FIXED
    )
    log_model: bool = setting(True, "Save the final policy as an MLflow model, and plots.")
    log_every: Count = setting(4096, "Steps between rows of metrics.", ge=1)
    checkpoint_every: Real = setting(60.0, "Seconds between checkpoints.", ge=0)
    keep_checkpoints: Count = setting(3, "How many of the newest are kept.", ge=1)
    flush_timeout: Real = setting(
        30.0, "Seconds to wait at the end for an MLflow that takes nothing.", ge=0
    )
