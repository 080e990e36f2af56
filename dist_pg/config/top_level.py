"""The settings that stand under no heading, declared as `fields.py` says."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
)

from dist_pg.config.fields import (
    AUTO,
    DERIVED,
    FIXED,
    INCIDENTAL,
    INHERITED,
    LIVE,
    PER_ATTEMPT,
    STEERED,
    Group,
    group,
    setting,
)
from dist_pg.config.learning_groups import AgentsConfig, GuideConfig, LearnerConfig, PolicyConfig
from dist_pg.config.running_groups import (
    MAX_WORKERS,
    ClusterConfig,
    EvaluationConfig,
    RunConfig,
    SamplingConfig,
)
from dist_pg.config.value_types import (
    Arguments,
    CallbackName,
    Cap,
    Code,
    Count,
    Real,
    RunName,
    one_of_or_code,
)
from dist_pg.estimators.table import ESTIMATORS

VERSION = 3


def _one_wrapper(entry: Any) -> Any:
    if isinstance(entry, dict) and len(entry) != 1:
        raise ValueError(_WRAPPER_FORM)
    if isinstance(entry, dict) and not isinstance(next(iter(entry.values())), dict | None):
        raise ValueError(_WRAPPER_FORM)
    return entry


_WRAPPER_FORM = "should be a name, or one name with its arguments, as in {Name: {size: 4}}"
Wrapper = Annotated[Code | dict[Code, Arguments | None], BeforeValidator(_one_wrapper)]


class TopLevel(Group):
    version: Literal[3] = setting(VERSION, "The version of the config format.", FIXED)
    env: Code = setting(
        ...,
        "A Gymnasium id, `module:EnvId`, `module:function` or `envpool:TaskId`.",
        FIXED,
        min_length=1,
    )
    env_kwargs: Arguments = setting({}, "Arguments for the environment.")
    wrappers: list[Wrapper] = setting(
        [], "Applied in order: `Name`, `module:Class`, or either as a key with arguments.", FIXED
    )
    action_mask: Literal["auto", "info", "none"] = setting(
        "auto",
        "`auto` finds it in the observation, `action_masks()` or the info; `info` insists on the"
        " last, and `none` adds no mask to the observation.",
        FIXED | INHERITED,
    )
    env_supplied: list[Literal["index", "seed"]] | None = setting(
        None,
        "Which of the parameters `index` and `seed` the run fills in. With no value, both; an"
        " earlier release's run keeps what it had.",
        FIXED | DERIVED,
    )
    raw_values: bool = setting(
        True,
        "Whether the policy reads values from before any normalizing wrapper. In an earlier"
        " release's run it does not.",
        FIXED | INHERITED,
    )
    steps: Count = setting(
        1_000_000, "Environment steps to train on.", LIVE | DERIVED | PER_ATTEMPT, ge=1, le=10**15
    )
    stop_at_return: Real | None = setting(
        None, "Ends the run, as FINISHED, once `episode/return` reaches this.", LIVE
    )
    callbacks: list[CallbackName] = setting(
        [], "Called with the run after every update, each as `module:function`.", PER_ATTEMPT
    )
    workers: Annotated[Count, Field(ge=0, le=MAX_WORKERS)] | Literal["auto"] = setting(
        2, "Processes that sample, or `auto`; 0 samples in this process.", LIVE | PER_ATTEMPT
    )
    learners: Count = setting(1, "Data-parallel learners.", PER_ATTEMPT, ge=1, le=1024)
    seed: Count = setting(0, "The root of every random stream.", FIXED | INCIDENTAL, ge=0, lt=2**63)
    estimator: Annotated[Code, one_of_or_code(ESTIMATORS)] = setting(
        "causal", f"One of {', '.join(ESTIMATORS)}, or your own as `module:function`.", DERIVED
    )
    update: Literal["clip", "ppo", "adam", "natural", "trpo"] = setting("clip", "The update rule.")
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where the learner runs; `auto` times an update on each.", PER_ATTEMPT | INCIDENTAL
    )
    gamma: Real = setting(
        0.995,
        "The discount. On `auto` it starts here, and follows how far the critic can see.",
        LIVE | DERIVED | INHERITED | STEERED,
        ge=0,
        le=1,
    )
    gae_lambda: Real = setting(
        0.98, "The decay of the advantage's trace.", LIVE | DERIVED, ge=0, le=1
    )
    lr: Real = setting(
        1e-3,
        "The actor's learning rate. On `auto` it starts here, and follows the KL.",
        LIVE | DERIVED | STEERED,
        ge=0,
    )
    weight_cap: Cap = setting(2.0, "Cap on the prefix weight.", LIVE, gt=0)
    trace_cap: Cap = setting(1.0, "Cap on each ratio in the advantage's trace.", LIVE, gt=0)
    prefix_decay: Real = setting(
        0.5, "The share of the earlier ratios that each step's weight keeps.", LIVE, ge=0, le=1
    )
    lag: Count = setting(0, "A delay, in updates, imposed on the workers' policy.", ge=0, le=10_000)
    max_lag: Annotated[Count, Field(ge=0)] | Literal["auto"] = setting(
        AUTO,
        "No batch older than this many updates is trained on. `auto` follows `lag`, the workers"
        " and the window.",
    )
    init_from: RunName | None = setting(None, "A run whose weights this one starts from.", FIXED)
    teacher: RunName | None = setting(
        None, "A run whose policy this one copies, on the states that it reaches itself.", FIXED
    )
    agents: AgentsConfig = group(AgentsConfig)
    sampling: SamplingConfig = group(SamplingConfig)
    policy: PolicyConfig = group(PolicyConfig, FIXED)
    learner: LearnerConfig = group(LearnerConfig)
    guide: GuideConfig = group(GuideConfig)
    evaluation: EvaluationConfig = group(EvaluationConfig, INCIDENTAL)
    cluster: ClusterConfig = group(ClusterConfig, PER_ATTEMPT | INCIDENTAL)
    run: RunConfig = group(RunConfig, PER_ATTEMPT | INCIDENTAL)

    @field_validator(
        "env_kwargs",
        "agents",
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

    @field_validator("estimator", "update", mode="before")
    @classmethod
    def _any_case_will_do(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) and ":" not in value else value

    @field_validator("callbacks", mode="before")
    @classmethod
    def _one_callback_is_a_list(cls, value: Any) -> Any:
        if value is None:
            return []
        return [value] if isinstance(value, str) or callable(value) else value

    @field_validator("max_lag", mode="before")
    @classmethod
    def _no_value_is_auto(cls, value: Any) -> Any:
        return AUTO if value is None else value
