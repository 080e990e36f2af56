"""The values in force, which of them the user gave, and what follows from them."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from pydantic import (
    PrivateAttr,
    ValidationError,
)

from dist_pg.config.characters import made_whole
from dist_pg.config.fields import (
    AUTO,
    DERIVED,
    INHERITED,
)
from dist_pg.config.layers import Settings, merge, nested
from dist_pg.config.mistakes import explain
from dist_pg.config.top_level import TopLevel
from dist_pg.errors import InputError
from dist_pg.process import secret_values

CHOSEN = "chosen"  # the heading under which a stored config has the values of its `auto` settings
# Requests that a worker holds: the one it is sampling and the next, so that it never idles.
QUEUE_DEPTH = 2
RANDOM = "random"  # in place of a run: a player who takes any allowed action with equal chance
MANY_ENTRIES = 12  # of an action. Beyond them a run takes longer steps and shorter traces.
MINIBATCH_RULES = ("clip", "ppo")
# A learner with more workers gets longer fragments, so that its messages grow no more frequent.
WORKERS_FOR_SHORTEST_FRAGMENTS = 64

Changes = tuple[dict[str, Any], frozenset[str]]  # values by dotted name, and all that is on `auto`


class Config(TopLevel):
    """The values in force. Those that are left to the run are in `on_auto`, and only they can be
    changed by `choosing`, so nothing in the product can alter what the user gave."""

    _on_auto: frozenset[str] = PrivateAttr(frozenset())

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
        if "sampling.fresh_steps" in self.on_auto:
            crowding = self.worker_count / self.learners / WORKERS_FOR_SHORTEST_FRAGMENTS
            least = math.ceil(sampling.min_fragment * max(crowding, 1))
        else:  # The batch cannot grow, so the lag would.
            alone = math.ceil(sampling.fresh_steps / (sampling.envs_per_worker or sampling.envs))
            least = min(sampling.min_fragment, alone)
        return max(math.ceil(sampling.fresh_steps / self.parallel_envs), least)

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
        per_worker = self.sampling.envs_per_worker
        workers = max(envs // per_worker, 1) if per_worker else max(envs, self.sampling.envs)
        # Beyond these, the fragments grow with the workers.
        uncrowded = self.learners * WORKERS_FOR_SHORTEST_FRAGMENTS
        return min(workers, math.isqrt(workers * uncrowded))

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

    def changes_since(self, earlier: "Config") -> "Changes":
        """All that need travel to a process that has `earlier`."""
        before = earlier.by_name()
        return {name: x for name, x in self.by_name().items() if x != before[name]}, self.on_auto

    def with_changes(self, changes: "Changes") -> "Config":
        return _built(nested(self.by_name() | changes[0]), changes[1])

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

    def source_runs(self) -> dict[str, str]:
        """The runs that this one takes weights from, by their setting."""
        frozen = {f"agents.frozen.{name}": run for name, run in self.agents.frozen.items()}
        runs = {name: run for name, run in frozen.items() if run != RANDOM}
        named = {"init_from": self.init_from, "teacher": self.teacher}
        return {name: run for name, run in named.items() if run} | runs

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
