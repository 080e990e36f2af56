"""The keywords of `train` and `resume`, for editors. `make docs` writes this file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict

Code = str | Callable[..., Any]  # `module:name`, or the class or function itself


class _Result(Protocol):
    @property
    def run_dir(self) -> str: ...


Run = str | PathLike[str] | _Result


class AgentsSettings(TypedDict, total=False):
    policies: Mapping[str, str | Sequence[str]]
    frozen: Mapping[str, Run]
    league: Literal["auto"] | int


class SamplingSettings(TypedDict, total=False):
    fresh_steps: Literal["auto"] | int
    envs: Literal["auto"] | int
    envs_per_worker: int | None
    stagger: bool
    min_fragment: Literal["auto"] | int
    whole_episodes: Literal["auto"] | bool
    episode_limit: int
    backend: Literal["auto", "gymnasium"]
    timeout: float


class PolicySettings(TypedDict, total=False):
    hidden: Literal["auto"] | Sequence[int]
    critic_hidden: Sequence[int] | None
    activation: Literal["tanh", "elu", "relu", "silu"]
    input_gain: Literal["auto"] | float
    memory: int
    history: int
    serving: Literal["auto"] | Literal["likeliest", "sampled"]
    std: Literal["trainable", "fixed", "state-dependent"]
    initial_std: Literal["auto"] | float
    network: Code | None
    network_kwargs: Mapping[str, Any]
    shared_encoder: Literal["auto"] | bool
    critic_only: Literal["auto"] | Sequence[str]
    critic_sees_time: bool
    observation_clip: float
    widest_action_range: Literal["auto"] | float | None
    action_scale: float
    images: Literal["auto", "none"] | Sequence[str]


class LearnerSettings(TypedDict, total=False):
    window: Literal["auto"] | int
    passes: Literal["auto"] | float
    critic_passes: Literal["auto"] | float
    max_reuse: Literal["auto"] | float
    minibatch: Literal["auto"] | int
    critic_lr: Literal["auto"] | float
    optimizer: Literal["soap", "adam"]
    soap_width: int
    beta1: float
    beta2: float
    lag_tolerance: float
    schedule: Code
    target_kl: Literal["auto"] | float | None
    baseline: Literal["value", "none", "mean", "timestep", "optimal"]
    entropy_bonus: float
    exploration: Literal["auto"] | float
    reward_weight: Literal["auto"] | float
    teacher_weight: float
    slow_policy: Literal["auto"] | float
    symmetry: Literal["auto"] | float
    mean_penalty: float
    extra_loss: Code | None
    max_grad_norm: float
    clip_range: float
    behavior_bound: Literal["auto"] | float
    kl_budget: float
    cg_iterations: int
    cg_damping: float
    timeout: float
    max_replay_bytes: int
    cuda_graphs: bool
    threads: int


class GuideSettings(TypedDict, total=False):
    dataset: str | None
    steps: int


class EvaluationSettings(TypedDict, total=False):
    episodes: Literal["auto"] | int
    every: Literal["auto"] | float
    timeout: Literal["auto"] | float
    env_kwargs: Mapping[str, Any]
    video: bool
    video_steps: int


class ClusterSettings(TypedDict, total=False):
    min_workers: int
    max_workers: int | None
    cpus_per_worker: float
    gpus_per_worker: float
    memory_per_worker: int | None
    pip: Sequence[str]
    env_vars: Mapping[str, str]
    include: Sequence[str]


class RunSettings(TypedDict, total=False):
    experiment: str
    name: str | None
    tags: Mapping[str, str]
    key: str | None
    log_model: bool
    log_every: int
    checkpoint_every: float
    keep_checkpoints: int
    flush_timeout: float


class _CommonSettings(TypedDict, total=False):
    env: Code
    env_kwargs: Mapping[str, Any]
    wrappers: Sequence[Code | Mapping[Any, Mapping[str, Any] | None]]
    workers: int | Literal["auto"]
    learners: int
    estimator: Code
    update: Literal["clip", "ppo", "adam", "natural", "trpo"]
    device: Literal["auto", "cpu", "cuda"]
    gamma: Literal["auto"] | float
    gae_lambda: Literal["auto"] | float
    lr: Literal["auto"] | float
    weight_cap: float
    trace_cap: float
    prefix_decay: float
    lag: int
    max_lag: int | Literal["auto"]
    agents: AgentsSettings
    sampling: SamplingSettings
    policy: PolicySettings
    learner: LearnerSettings
    guide: GuideSettings
    evaluation: EvaluationSettings
    cluster: ClusterSettings
    run: RunSettings


class ResumeSettings(_CommonSettings, total=False):
    stop_at_return: float | None


class TrainSettings(_CommonSettings, total=False):
    action_mask: Literal["auto", "info", "none"]
    env_supplied: Literal["auto"] | Sequence[Literal["index", "seed"]] | None
    raw_values: bool
    steps: int | float | str
    seed: int
    init_from: Run | None
    teacher: Run | None
