"""The groups of settings that say what learns and how, declared as `fields.py` says."""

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

PolicyName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]*$", max_length=64)]
Widths = Annotated[list[Annotated[Count, Field(ge=1, le=16_384)]], Field(max_length=16)]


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
        "The action in evaluation, `act`, ONNX and MLflow. `sampled` is for games that hide "
        "something, and leaves out a choice's rare values.",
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
        "Steers the actor's learning rate toward this KL for each update. If you give it, it"
        " steers even a given `lr`.",
        LIVE | DERIVED,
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
