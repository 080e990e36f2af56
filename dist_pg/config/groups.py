"""The settings that stand under a heading, declared as `fields.py` says."""

import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from dist_pg.config.fields import DERIVED, FIXED, INHERITED, LIVE, STEERED, Group, setting
from dist_pg.config.value_types import (
    Arguments,
    Cap,
    Code,
    Count,
    Real,
    RunName,
    Text,
    one_of_or_code,
)
from dist_pg.process import secret_values

MAX_WORKERS = 10_000
MAX_ENVS_PER_WORKER = 65_536
_SECRET_NAME = re.compile(
    "PASSWORD|SECRET|TOKEN|CREDENTIAL|_KEY(_|$)|CONNECTION_STRING", re.IGNORECASE
)

# What MLflow takes as the name of a tag or a metric.
MLFLOW_NAME = r"^\w([\w :-]|[./]\w)*$"
PolicyName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]*$", max_length=64)]
Widths = Annotated[list[Annotated[Count, Field(ge=1, le=16_384)]], Field(max_length=16)]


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
        16, "Fragments shrink as environments are added, down to this many steps.", ge=1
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


class PolicyConfig(Group):
    hidden: Widths = setting([64, 64], "Widths of the actor's hidden layers.", DERIVED | INHERITED)
    critic_hidden: Widths | None = setting(None, "The critic's; by default the actor's.", INHERITED)
    activation: Literal["tanh", "elu", "relu", "silu"] = setting(
        "tanh", "What follows each hidden layer.", INHERITED
    )
    input_gain: Real = setting(
        1.0, "Scales the initial weights of the first hidden layer.", DERIVED, gt=0
    )
    memory: Count = setting(
        0, "Width of a GRU, for partial observability; 0 for none.", INHERITED, ge=0, le=4096
    )
    history: Count = setting(
        1,
        "The policy sees this many recent observations, and keeps them itself.",
        INHERITED,
        ge=1,
        le=256,
    )
    serving: Literal["likeliest", "sampled"] = setting(
        "likeliest",
        "The action in evaluation, `act`, ONNX and MLflow. `sampled` is for self-play, and leaves "
        "out a choice's rare values.",
        DERIVED,
    )
    std: Literal["trainable", "fixed", "state-dependent"] = setting(
        "trainable", "The Gaussian's standard deviation.", INHERITED
    )
    initial_std: Real = setting(
        0.6,
        "Where it starts, in half-widths of the action range. On `auto`, `init_from` brings its"
        " own.",
        DERIVED,
        gt=0,
    )
    network: Code | None = setting(
        None,
        "Your own torch module, as `module:Class`, to put before the hidden layers.",
        INHERITED,
    )
    network_kwargs: Arguments = setting({}, "Its arguments.", INHERITED)
    shared_encoder: bool = setting(
        False,
        "The critic reads the actor's CNN or `policy.network`, and trains it too.",
        DERIVED | INHERITED,
    )
    critic_only: list[str] = setting(
        [], "Keys of a Dict observation that only the critic reads.", DERIVED | INHERITED
    )
    critic_sees_time: bool = setting(
        True,
        "While `gamma` is `auto`, a time limit that the horizon has reached is the end, and the "
        "critic sees how near it is. In an earlier release's run it does not.",
        INHERITED,
    )
    observation_clip: Cap = setting(
        5.0, "Cap on a standardized observation, in standard deviations.", INHERITED, gt=0
    )
    widest_action_range: Cap | None = setting(
        None,
        "A Box action whose range is wider than this has no bounds.",
        DERIVED | INHERITED,
        gt=0,
    )
    action_scale: Real = setting(
        1.0, "What counts as a half-width for a Box action with no bounds.", INHERITED, gt=0
    )
    images: Literal["auto", "none"] | list[str] = setting(
        "auto",
        "Which observations go through a CNN: `auto`, `none`, or a list of them, such as "
        "`[observation.camera]`.",
        INHERITED,
    )

    @field_validator("critic_only", mode="before")
    @classmethod
    def _one_key_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @property
    def critic_widths(self) -> list[int]:
        return self.hidden if self.critic_hidden is None else self.critic_hidden


class LearnerConfig(Group):
    window: Count = setting(
        8,
        "The replay holds this many updates' fresh steps; on `auto`, fewer while the oldest say "
        "little.",
        DERIVED | STEERED,
        ge=1,
    )
    passes: Real = setting(
        12.0,
        "The actor's epochs under `clip` and `ppo`: how often a step is trained on, over its "
        "time in the replay.",
        LIVE | DERIVED,
        gt=0,
        le=10_000,
    )
    critic_passes: Real = setting(
        12.0, "The critic's epochs, under any rule.", LIVE | DERIVED, gt=0, le=10_000
    )
    max_reuse: Real = setting(
        2.0,
        "While `learner.passes` is `auto`, a learner that waits for its workers takes up to "
        "this many times the epochs.",
        DERIVED,
        ge=1,
        le=64,
    )
    minibatch: Count = setting(512, "Steps per minibatch.", DERIVED, ge=1)
    critic_lr: Real = setting(2e-3, "The critic's learning rate.", LIVE | DERIVED, ge=0)
    optimizer: Literal["soap", "adam"] = setting(
        "soap", "For the critic, `clip` and `ppo`. `soap` is Adam along decorrelated axes.", FIXED
    )
    soap_width: Count = setting(
        64, "A matrix's side that is wider than this keeps its own axes.", FIXED, ge=1, le=4096
    )
    beta1: Real = setting(0.6, "The decay of either optimizer's momentum.", ge=0, lt=1)
    beta2: Real = setting(0.99, "The decay of its mean squared gradient.", ge=0, lt=1)
    lag_tolerance: Cap = setting(
        3.0,
        "The actor's learning rate is divided by `sqrt(1 + lag / this)`, at the fresh steps' lag.",
        LIVE,
        gt=0,
    )
    schedule: Annotated[Code, one_of_or_code(("linear", "constant"))] = setting(
        "linear",
        "Scales learning rates and KL targets: `linear` to 0 at `steps`, `constant`, or your "
        "own `module:function` of the share of steps done.",
    )
    target_kl: Real | None = setting(
        None,
        "Steers the actor's learning rate toward this KL for each update, even if `lr` is given.",
        LIVE,
        gt=0,
    )
    baseline: Literal["value", "none", "mean", "timestep", "optimal"] = setting(
        "value", "What a Monte Carlo estimator subtracts from its return."
    )
    entropy_bonus: Real = setting(0.0, "Weight of the policy's entropy.", LIVE, ge=0)
    exploration: Real = setting(
        1.0,
        "Scales how much the run explores by itself; 0 leaves that to the gradient.",
        LIVE | DERIVED,
        ge=0,
    )
    reward_weight: Real = setting(
        1.0,
        "Weight of the policy gradient. On `auto` it is 0 with a `teacher`.",
        LIVE | DERIVED,
        ge=0,
    )
    teacher_weight: Real = setting(1.0, "Weight of the KL from the `teacher`.", LIVE, ge=0)
    slow_policy: Real = setting(
        0.0,
        "Weight of the KL from a policy that follows this one slowly, which self-play needs.",
        LIVE | DERIVED,
        ge=0,
    )
    symmetry: Real = setting(
        0.0,
        "Weight of the policy's asymmetry, for a `MujocoTask` with a `mirror`.",
        LIVE | DERIVED,
        ge=0,
    )
    mean_penalty: Real = setting(
        0.0, "Weight of a penalty on the squared mean of the Gaussian.", LIVE, ge=0
    )
    extra_loss: Code | None = setting(
        None, "Your own term in the actor's loss, as `module:function`."
    )
    max_grad_norm: Cap = setting(1.0, "Cap on a gradient's norm before Adam.", gt=0)
    clip_range: Cap = setting(
        0.3,
        "`clip`, `ppo`: a step gives no gradient once its ratio is this far from 1.",
        LIVE,
        gt=0,
    )
    behavior_bound: Cap = setting(
        2.0,
        "`clip`, `natural`, `trpo`: a step gives no gradient once its ratio to the "
        "behavior policy is past this factor.",
        LIVE | DERIVED,
        gt=1,
    )
    kl_budget: Real = setting(0.02, "`natural`, `trpo`: the KL of one update.", LIVE, gt=0)
    cg_iterations: Count = setting(10, "Conjugate-gradient iterations.", ge=1)
    cg_damping: Real = setting(0.1, "Added to the Fisher matrix's diagonal.", ge=0)
    timeout: Real = setting(600.0, "Seconds before a silent learner process is replaced.", gt=0)
    max_replay_bytes: Count = setting(
        4 * 10**9, "A run whose replay would need more memory is refused.", ge=1
    )
    cuda_graphs: bool = setting(
        True, "On a GPU, replay minibatch steps as graphs where the network allows."
    )
    threads: Count = setting(
        1,
        "CPU threads for each product. With 1, a wide critic trains beside the actor.",
        ge=1,
        le=1024,
    )


class AgentsConfig(Group):
    policies: dict[PolicyName, Text | list[Text]] = setting(
        {},
        "Each policy's name, with a pattern or a list of the agents that it plays. By default "
        "agents with equal spaces share one.",
        FIXED,
    )
    frozen: dict[PolicyName, RunName] = setting(
        {}, "Policies that play and do not learn, each a run or `random`.", FIXED
    )
    league: Count = setting(
        0,
        "In a game of two players, how many earlier versions are kept as opponents.",
        DERIVED,
        ge=0,
        le=256,
    )


class GuideConfig(Group):
    dataset: str | None = setting(None, "A dataset whose episodes join the replay.")
    steps: Count = setting(1024, "Its steps in each update's replay.", ge=1, le=10**7)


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
