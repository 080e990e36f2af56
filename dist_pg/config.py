"""Every setting, with its default, its range and its documentation."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from dist_pg.errors import InputError, suggest

Estimator = Literal[
    "causal",
    "per-step",
    "vtrace",
    "gae",
    "per-decision",
    "causal-mc",
    "trajectory",
    "reward-to-go",
    "reinforce",
]
MONTE_CARLO = ("causal-mc", "trajectory", "reward-to-go", "reinforce")
UNCORRECTED = ("gae", "reward-to-go", "reinforce")
NEEDS_WHOLE_EPISODES = (*MONTE_CARLO, "per-decision")

# Requests that a worker holds: the one it is sampling and the next, so that it never idles.
QUEUE_DEPTH = 2
MAX_WORKERS = 10_000

_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmg]?)", re.IGNORECASE)
_SECRET_NAME = re.compile(
    "PASSWORD|SECRET|TOKEN|CREDENTIAL|_KEY(_|$)|CONNECTION_STRING", re.IGNORECASE
)
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _count(value: Any) -> Any:
    if isinstance(value, str) and (match := _COUNT.fullmatch(value.strip())):
        return Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2].lower()]
    if isinstance(value, str) and "," in value:
        raise ValueError("should be written without commas, as in 1500000, 1.5e6 or 1.5M")
    return _number(value)


def _text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _wrapper(entry: Any) -> Any:
    options = [*entry.values()] if isinstance(entry, dict) else [None]
    if len(options) != 1 or not isinstance(options[0], dict | None):
        raise ValueError(
            "should be a name, or one name with its arguments, as in {Name: {size: 4}}"
        )
    return entry


Count = Annotated[int, BeforeValidator(_count)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(_text)]
Cap = Annotated[float, BeforeValidator(_number)]  # may be infinite


class Group(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class SamplingConfig(Group):
    fresh_steps: Count = Field(2048, ge=1, description="New environment steps per update.")
    envs_per_worker: Count = Field(
        16, ge=1, le=65_536, description="Environments that one forward pass serves."
    )
    min_fragment: Count = Field(
        16, ge=1, description="Fragments shrink as workers are added, down to this many steps."
    )
    whole_episodes: bool = Field(
        False, description="Sample each episode from start to end under one policy."
    )
    episode_limit: Count = Field(
        10_000,
        ge=1,
        description="With no time limit in the environment: the longest whole episode, "
        "and where evaluation cuts one.",
    )
    backend: Literal["auto", "gymnasium"] = Field(
        "auto", description="`auto` uses batched MuJoCo where it matches Gymnasium's task."
    )
    timeout: Real = Field(
        600.0, gt=0, description="Seconds a worker may take over one batch before it is replaced."
    )


class PolicyConfig(Group):
    hidden: list[Annotated[Count, Field(ge=1, le=16_384)]] = Field(
        [64, 64], max_length=16, description="Widths of the actor's and the critic's tanh layers."
    )
    memory: Count = Field(
        0, ge=0, le=4096, description="Width of a GRU, for partial observability; 0 for none."
    )
    std: Literal["trainable", "fixed", "state-dependent"] = Field(
        "trainable", description="The Gaussian's standard deviation."
    )
    initial_std: Real = Field(
        0.6, gt=0, description="Where it starts, in half-widths of the action range."
    )
    network: str | None = Field(
        None, description="Your own torch module, as `module:Class`, to put before those layers."
    )
    network_kwargs: dict[str, JsonValue] = Field({}, description="Its arguments.")
    observation_clip: Cap = Field(
        10.0, gt=0, description="Cap on a standardized observation, in standard deviations."
    )


class LearnerConfig(Group):
    window: Count = Field(4, ge=1, description="The replay holds this many updates' fresh steps.")
    passes: Real = Field(
        10.0,
        gt=0,
        le=10_000,
        description="Times that `clip` trains the actor on a step in the step's life.",
    )
    critic_passes: Real = Field(
        8.0, gt=0, le=10_000, description="The same for the critic, under any rule."
    )
    minibatch: Count = Field(512, ge=1, description="Steps per minibatch.")
    critic_lr: Real = Field(2e-3, ge=0, description="The critic's Adam step size.")
    schedule: Literal["linear", "constant"] = Field(
        "linear", description="`linear` takes step sizes and the KL budget to 0 at `steps`."
    )
    baseline: Literal["value", "none", "mean", "timestep", "optimal"] = Field(
        "value", description="What a Monte Carlo estimator subtracts from its return."
    )
    entropy_bonus: Real = Field(0.0, ge=0, description="Weight of the policy's entropy.")
    max_grad_norm: Cap = Field(1.0, gt=0, description="Cap on a gradient's norm before Adam.")
    clip_range: Cap = Field(
        0.2, gt=0, description="`clip`: how far one update may move a probability ratio from 1."
    )
    behavior_bound: Cap = Field(
        1.5, gt=1, description="No update pushes a ratio to the behavior policy past this factor."
    )
    kl_budget: Real = Field(0.02, gt=0, description="`natural`, `trpo`: the KL of one update.")
    cg_iterations: Count = Field(10, ge=1, description="Conjugate-gradient iterations.")
    cg_damping: Real = Field(0.1, ge=0, description="Added to the Fisher matrix's diagonal.")
    timeout: Real = Field(
        600.0, gt=0, description="Seconds before a silent learner actor is replaced."
    )
    max_replay_bytes: Count = Field(
        4 * 10**9, ge=1, description="A run whose replay would need more memory is refused."
    )
    threads: Count = Field(1, ge=1, le=1024, description="The learner's CPU threads.")


class GuideConfig(Group):
    dataset: str | None = Field(None, description="A dataset whose episodes join the replay.")
    steps: Count = Field(1024, ge=1, le=10**7, description="Its steps in each update's replay.")


class EvaluationConfig(Group):
    episodes: Count = Field(5, ge=0, description="Deterministic episodes each time; 0 for none.")
    every: Real = Field(60.0, ge=0, description="Seconds between evaluations; one more at the end.")
    timeout: Real = Field(60.0, gt=0, description="Seconds that an evaluation or a video may take.")
    video: bool = Field(False, description="Film an episode each time.")
    video_steps: Count = Field(500, ge=1, description="The longest such video.")


class ClusterConfig(Group):
    min_workers: Count = Field(1, ge=1, le=MAX_WORKERS, description="For `workers: auto`.")
    max_workers: Count | None = Field(
        None,
        ge=1,
        le=MAX_WORKERS,
        description="For `workers: auto`; by default this machine's cores, or 64 on a cluster.",
    )
    cpus_per_worker: Real = Field(1.0, ge=0, description="What each worker reserves on a cluster.")
    memory_per_worker: Count | None = Field(None, ge=1, description="Likewise, in bytes, as in 2G.")
    pip: list[str] = Field([], description="Packages that a job installs for the environment.")
    env_vars: dict[str, Text] = Field({}, description="Variables for the environment; no secrets.")
    include: list[str] = Field([], description="Globs to ship though hidden or git-ignored.")

    @field_validator("env_vars")
    @classmethod
    def _refuse_secrets(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if _SECRET_NAME.search(name) or re.search("://[^/]*:[^/]*@", value):
                raise ValueError(
                    f"would show {name} in Ray's dashboard and in MLflow; "
                    "put credentials into the cluster's own environment"
                )
        return variables


class RunConfig(Group):
    experiment: Text = Field(
        "dist_pg", min_length=1, max_length=250, description="The MLflow experiment."
    )
    name: Text | None = Field(
        None, max_length=250, description="The run's name in MLflow; by default its folder's."
    )
    tags: dict[
        Annotated[str, Field(pattern=r"^\w([\w :-]|[./]\w)*$", max_length=250)],
        Annotated[Text, Field(max_length=5000)],
    ] = Field({}, description="Tags in MLflow.")
    key: Text | None = Field(
        None,
        description="Training again with the same key picks the run up, as a restarted job must.",
    )
    log_model: bool = Field(True, description="Give MLflow the final policy as a model, and plots.")
    log_every: Count = Field(4096, ge=1, description="Steps between rows of metrics.")
    checkpoint_every: Real = Field(60.0, ge=0, description="Seconds between checkpoints.")
    keep_checkpoints: Count = Field(3, ge=1, description="How many of the newest are kept.")
    flush_timeout: Real = Field(
        30.0, ge=0, description="Seconds to wait at the end for an MLflow that takes nothing."
    )


class Config(Group):
    version: Literal[1] = Field(1, description="The version of the config format.")
    env: str = Field(min_length=1, description="A Gymnasium id, or `module:EnvId`.")
    env_kwargs: dict[str, JsonValue] = Field({}, description="Arguments for `gymnasium.make`.")
    wrappers: list[Annotated[str | dict[str, JsonValue], AfterValidator(_wrapper)]] = Field(
        [],
        description="Applied in order: `Name`, `module:Class`, or either as a key with arguments.",
    )
    action_mask: Literal["auto", "info"] = Field(
        "auto",
        description="`auto` looks in the observation and for `action_masks()`; `info` there.",
    )
    steps: Count = Field(1_000_000, ge=1, le=10**15, description="Environment steps to train on.")
    workers: Annotated[Count, Field(ge=0, le=MAX_WORKERS)] | Literal["auto"] = Field(
        2, description="Ray actors that sample, or `auto`; 0 samples in this process."
    )
    learners: Count = Field(1, ge=1, le=1024, description="Data-parallel learners.")
    seed: Count = Field(0, ge=0, lt=2**63, description="The root of every random stream.")
    estimator: Estimator = Field("causal", description="The policy-gradient estimator.")
    update: Literal["clip", "adam", "natural", "trpo"] = Field(
        "clip", description="The update rule."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where the learner runs.")
    gamma: Real = Field(0.99, ge=0, le=1, description="The discount.")
    gae_lambda: Real = Field(0.95, ge=0, le=1, description="The decay of the advantage's trace.")
    lr: Real = Field(1e-3, ge=0, description="The actor's Adam step size.")
    weight_cap: Cap = Field(2.0, gt=0, description="Cap on the prefix weight.")
    trace_cap: Cap = Field(1.0, gt=0, description="Cap on each ratio in the advantage's trace.")
    prefix_decay: Real = Field(
        0.5,
        ge=0,
        le=1,
        description="The share of the earlier ratios that each step's weight keeps.",
    )
    lag: Count = Field(
        0, ge=0, le=10_000, description="A delay, in updates, imposed on the workers' policy."
    )
    max_lag: Count | None = Field(
        None,
        ge=0,
        description="No batch older than this many updates is trained on. "
        "By default it follows from `lag`, the workers and the window.",
    )
    init_from: str | None = Field(None, description="A run whose weights this one starts from.")
    sampling: SamplingConfig = Field(default_factory=SamplingConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    learner: LearnerConfig = Field(default_factory=LearnerConfig)
    guide: GuideConfig = Field(default_factory=GuideConfig)
    evaluation: EvaluationConfig = Field(default_factory=EvaluationConfig)
    cluster: ClusterConfig = Field(default_factory=ClusterConfig)
    run: RunConfig = Field(default_factory=RunConfig)

    @field_validator(
        "env_kwargs",
        "sampling",
        "policy",
        "learner",
        "guide",
        "evaluation",
        "cluster",
        "run",
        mode="before",
    )
    @classmethod
    def _heading_alone_is_empty(cls, value: Any) -> Any:
        return {} if value is None else value

    @model_validator(mode="after")
    def _refuse_senseless_combinations(self) -> Self:
        estimator, baseline = self.estimator, self.learner.baseline
        if self.max_lag is not None and self.max_lag < self.lag:
            raise ValueError(f"max_lag {self.max_lag} would drop every batch at lag {self.lag}")
        if estimator == "causal" and self.prefix_decay == 0:
            raise ValueError("causal needs prefix_decay above 0; at 0 it is estimator per-step")
        if estimator in NEEDS_WHOLE_EPISODES and not self.sampling.whole_episodes:
            raise ValueError(f"{estimator} needs sampling.whole_episodes: true")
        if baseline != "value" and estimator not in MONTE_CARLO:
            raise ValueError(
                f"{estimator}'s advantage already subtracts the learned value; "
                f"learner.baseline {baseline} goes with {', '.join(MONTE_CARLO)}"
            )
        if baseline == "optimal" and self.update != "adam":
            raise ValueError(
                "learner.baseline optimal differs for each parameter, so it gives "
                f"no coefficient per step for {self.update} to use; set update: adam"
            )
        if self.learners > 1 and not self.workers:
            raise ValueError("several learners need Ray, and workers 0 runs without it")
        if self.cluster.min_workers > (self.cluster.max_workers or MAX_WORKERS):
            raise ValueError("cluster.min_workers is above cluster.max_workers")
        if self.guide.dataset and estimator in UNCORRECTED:
            raise ValueError(
                f"{estimator} has no importance weights, so it would take guide.dataset's "
                "actions for the policy's own"
            )
        return self

    @property
    def worker_count(self) -> int:
        """With `auto`, the number to start with."""
        return self.cluster.min_workers if self.workers == "auto" else self.workers

    @property
    def parallel_envs(self) -> int:
        return max(self.worker_count, 1) * self.sampling.envs_per_worker

    @property
    def fragment(self) -> int:
        """Steps per environment and batch: one round of the workers makes one update."""
        sampling = self.sampling
        alone = math.ceil(sampling.fresh_steps / sampling.envs_per_worker)
        shared = math.ceil(sampling.fresh_steps / self.parallel_envs)
        return max(shared, min(sampling.min_fragment, alone))

    @property
    def updates_per_round(self) -> float:
        return self.parallel_envs * self.fragment / self.sampling.fresh_steps

    @property
    def transit_lag(self) -> int:
        """The most that a batch which comes on time has aged when it reaches the learner."""
        updates = self.updates_per_round
        if self.sampling.whole_episodes:  # one batch of long episodes can fill an update
            updates = max(updates, self.worker_count)
        return self.lag + (math.ceil(QUEUE_DEPTH * updates) + 1 if self.workers else 0)

    @property
    def lag_bound(self) -> int:
        """By default, the age at which such a batch leaves the window anyway."""
        return self.transit_lag + self.learner.window - 1 if self.max_lag is None else self.max_lag

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain data, with the derived default filled in."""
        return self.model_dump() | {"max_lag": self.lag_bound}

    def changed(self, **settings: Any) -> "Config":
        return validate(self.model_dump() | settings)


def fields(group: type[Group] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting, by its dotted name."""
    for name, field in group.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
            yield from fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def describe() -> Iterator[tuple[str, str, str]]:
    """Each setting's name, its default as one would type it, and its documentation."""
    for name, field in fields():
        default = "" if field.is_required() else json.dumps(field.default).strip('"')
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(choices)}." if len(choices) > 1 else ""
        yield name, default, f"{field.description}{listed}"


def validate(settings: Mapping[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def _explain(error: Mapping[str, Any]) -> str:
    # For a union, pydantic ends the path with the member's type.
    name = ".".join(str(part) for part in error["loc"] if "[" not in str(part))[:80]
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not name:
        return f"These settings do not go together: {problem}."
    if error["type"] in ("extra_forbidden", "invalid_key"):
        return f"Unknown setting '{name}'.{_nearest_setting(name)}"
    if error["type"] == "missing":
        return f"The setting '{name}' is missing."
    if name == "version":
        return f"This dist_pg reads config version 1, not {error['input']}; upgrade dist_pg."
    if name == "cluster.env_vars":  # without the input, which may be a secret
        return f"{name} {problem}."
    hint = ""
    if error["type"] == "model_type":
        problem = "should be a group of settings"
    if error["type"] == "literal_error":
        hint = suggest(str(error["input"]), re.findall("'(.*?)'", error["ctx"]["expected"]))
    return f"{name} {problem}, got {json.dumps(error['input'], default=str)[:80]}.{hint}"


def _nearest_setting(name: str) -> str:
    known = [name for name, _ in fields()] + list(Config.model_fields)
    leaf = name.rpartition(".")[2]
    misplaced = [full for full in known if full.rpartition(".")[2] == leaf]
    return f" Did you mean '{misplaced[0]}'?" if misplaced else suggest(name, known)
