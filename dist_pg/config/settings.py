"""The top-level settings, which of them the user gave, and what follows from them."""

import math
import operator
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
)

from dist_pg.config.characters import made_whole
from dist_pg.config.fields import (
    AUTO,
    DERIVED,
    FIXED,
    INCIDENTAL,
    INHERITED,
    LIVE,
    PER_ATTEMPT,
    Group,
    group,
    setting,
)
from dist_pg.config.groups import (
    MAX_WORKERS,
    ClusterConfig,
    EvaluationConfig,
    GuideConfig,
    LearnerConfig,
    PolicyConfig,
    RunConfig,
    SamplingConfig,
)
from dist_pg.config.layers import Settings, merge, nested
from dist_pg.config.mistakes import explain
from dist_pg.config.value_types import (
    Arguments,
    CallbackName,
    Cap,
    Code,
    Count,
    Real,
    one_of_or_code,
)
from dist_pg.errors import InputError
from dist_pg.estimators.table import ESTIMATORS
from dist_pg.process import secret_values

VERSION = 3
CHOSEN = "chosen"  # the heading under which a stored config has the values of its `auto` settings
# Requests that a worker holds: the one it is sampling and the next, so that it never idles.
QUEUE_DEPTH = 2
MINIBATCH_RULES = ("clip", "ppo")


def _one_wrapper(entry: Any) -> Any:
    if isinstance(entry, dict) and len(entry) != 1:
        raise ValueError(_WRAPPER_FORM)
    if isinstance(entry, dict) and not isinstance(next(iter(entry.values())), dict | None):
        raise ValueError(_WRAPPER_FORM)
    return entry


_WRAPPER_FORM = "should be a name, or one name with its arguments, as in {Name: {size: 4}}"
Wrapper = Annotated[Code | dict[Code, Arguments | None], BeforeValidator(_one_wrapper)]


class Config(Group):
    """The values in force. Those that are left to the run are in `on_auto`, and only they can be
    changed by `choosing`, so nothing in the product can alter what the user gave."""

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
        "The discount. On `auto` it starts here, and rises as far as the critic can see.",
        LIVE | DERIVED | INHERITED,
        ge=0,
        le=1,
    )
    gae_lambda: Real = setting(
        0.95, "The decay of the advantage's trace.", LIVE | DERIVED, ge=0, le=1
    )
    lr: Real = setting(
        1e-3,
        "The actor's learning rate. On `auto` it starts here, and follows the KL.",
        LIVE | DERIVED,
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
    init_from: str | None = setting(None, "A run whose weights this one starts from.", FIXED)
    sampling: SamplingConfig = group(SamplingConfig)
    policy: PolicyConfig = group(PolicyConfig, FIXED)
    learner: LearnerConfig = group(LearnerConfig)
    guide: GuideConfig = group(GuideConfig)
    evaluation: EvaluationConfig = group(EvaluationConfig, INCIDENTAL)
    cluster: ClusterConfig = group(ClusterConfig, PER_ATTEMPT | INCIDENTAL)
    run: RunConfig = group(RunConfig, PER_ATTEMPT | INCIDENTAL)
    _on_auto: frozenset[str] = PrivateAttr(frozenset())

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

    @property
    def on_auto(self) -> frozenset[str]:
        """The settings that the run may choose or inherit, and that the user has not given."""
        return self._on_auto

    @property
    def worker_count(self) -> int:
        """With `auto`, the number to start with."""
        return self.cluster.min_workers if self.workers == "auto" else self.workers

    @property
    def parallel_envs(self) -> int:
        """`sampling.envs`, or more if that would leave a worker with none."""
        workers = max(self.worker_count, 1)
        if per_worker := self.sampling.envs_per_worker:
            return workers * per_worker
        return max(self.sampling.envs, workers)

    def envs_of_worker(self, rank: int, among: int) -> int:
        """The share of worker `rank`, when `among` workers divide the environments."""
        share, left_over = divmod(self.parallel_envs, among)
        return self.sampling.envs_per_worker or (share + 1 if rank < left_over else share)

    @property
    def most_envs_per_worker(self) -> int:
        return self.envs_of_worker(0, max(self.worker_count, 1))

    @property
    def fragment(self) -> int:
        """Steps per environment and batch: one round of the workers makes one update."""
        sampling = self.sampling
        alone = math.ceil(sampling.fresh_steps / (sampling.envs_per_worker or sampling.envs))
        shared = math.ceil(sampling.fresh_steps / self.parallel_envs)
        return max(shared, min(sampling.min_fragment, alone))

    @property
    def fresh_steps(self) -> int:
        """`sampling.fresh_steps`, or one round of the workers if the batch has to grow."""
        planned, one_round = self.sampling.fresh_steps, self.parallel_envs * self.fragment
        may_grow = "sampling.fresh_steps" in self.on_auto
        return one_round if may_grow and one_round >= 1.5 * planned else planned

    @property
    def useful_workers(self) -> int:
        """With more, either the batch or the lag grows."""
        envs = max(self.sampling.fresh_steps // self.sampling.min_fragment, 1)
        if per_worker := self.sampling.envs_per_worker:
            return max(envs // per_worker, 1)
        return max(envs, self.sampling.envs)

    @property
    def updates_per_round(self) -> float:
        return self.parallel_envs * self.fragment / self.fresh_steps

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
        if isinstance(self.max_lag, int):
            return self.max_lag
        return self.transit_lag + self.learner.window - 1

    def changed(self, **settings: Any) -> "Config":
        """A copy with these settings given, dotted or by group. One that is given as `auto` is
        left to the run again, and keeps its value until the run has chosen anew."""
        given, released = _without_auto(made_whole(nested(settings)))
        on_auto = (self.on_auto - set(names_in(given))) | released
        return _built(merge(self.model_dump(), given), on_auto)

    def choosing(self, values: Mapping[str, Any]) -> "Config":
        """A copy with those of these values, by dotted name, whose settings are on `auto`."""
        chosen = {name: values[name] for name in self.on_auto & values.keys()}
        return _built(merge(self.model_dump(), nested(chosen)), self.on_auto) if chosen else self

    def by_name(self) -> dict[str, Any]:
        """Every setting's value, under its dotted name."""
        return {name: operator.attrgetter(name)(self) for name in self.settings()}

    def chosen(self) -> dict[str, Any]:
        """What the run has derived or inherited, by dotted name."""
        return {name: value for name, value in self.by_name().items() if name in self.on_auto}

    def stored(self) -> Settings:
        """As plain data: what the user asked for, and under `CHOSEN` what the run made of it."""
        chosen = self.chosen()
        asked = merge(self.model_dump(), nested(dict.fromkeys(chosen, AUTO)))
        return asked | {CHOSEN: nested(chosen)}

    def learner_functions(self) -> dict[str, str]:
        """The names of the user's functions that the learner calls, by their setting."""
        chosen = {"estimator": self.estimator, "learner.schedule": self.learner.schedule}
        own = {setting: name for setting, name in chosen.items() if ":" in name}
        # It has no choices of dist_pg's, so `module.function` names code too.
        return own | ({"learner.extra_loss": loss} if (loss := self.learner.extra_loss) else {})

    def arguments(self) -> dict[str, Any]:
        """What is handed to the user's code as it was given, by its setting."""
        values = self.by_name()
        names = "env_kwargs", "evaluation.env_kwargs", "wrappers", "policy.network_kwargs"
        return {name: values[name] for name in (*names, "cluster.env_vars")}

    def secret_variables(self) -> list[str]:
        """Those that the settings refer to."""
        return secret_values.named_in(self.arguments())

    def own_code(self) -> list[str]:
        """The names of all the user's classes and functions that the run needs."""
        wrappers = [each if isinstance(each, str) else next(iter(each)) for each in self.wrappers]
        learning = self.learner_functions().values()
        names = self.env, *wrappers, self.policy.network, *learning, *self.callbacks
        return [name for name in names if name and ":" in name]


def validate(settings: Mapping[str, Any]) -> Config:
    """Of nested settings. Nothing is chosen yet, and what an earlier run chose is left out."""
    given, _ = _without_auto({name: settings[name] for name in settings if name != CHOSEN})
    return _built(given, frozenset(Config.named_with(DERIVED | INHERITED)) - set(names_in(given)))


def restored(stored: Mapping[str, Any]) -> Config:
    """The config that `stored` came from."""
    return validate(stored).choosing(dotted(stored[CHOSEN]))


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted names. A value such as `env_kwargs` stays whole."""
    found: dict[str, Any] = {}
    for name, value in settings.items():
        is_group = isinstance(value, dict) and name not in Config.settings()
        found |= {f"{name}.{key}": value[key] for key in value} if is_group else {name: value}
    return found


def names_in(settings: Mapping[str, Any]) -> list[str]:
    """The dotted names of settings that are given by group, by dotted name, or both ways."""
    return list(dotted(nested(settings)))


def _without_auto(settings: Settings) -> tuple[Settings, frozenset[str]]:
    """Nested settings without those that are left to the run; and the names of those."""
    values, given, released = dotted(settings), merge({}, settings), set()
    for name in values.keys() & Config.named_with(DERIVED | INHERITED):
        declared = Config.settings()[name]
        is_unset = values[name] is declared.field.default is None and declared.traits & DERIVED
        if is_unset or str(values[name]).lower() == AUTO:
            heading, _, key = name.rpartition(".")
            del (given[heading] if heading else given)[key]
            released.add(name)
    return given, frozenset(released)


def _built(values: Settings, on_auto: frozenset[str]) -> Config:
    try:
        config = Config.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error.errors()[0], Config)) from None
    config._on_auto = on_auto
    return config
