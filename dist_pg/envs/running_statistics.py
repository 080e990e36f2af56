"""Wrappers that normalize by running statistics, which no saved policy would carry.

dist_pg normalizes by itself, with statistics that are saved. So those that it knows are set to pass
values on as they are, and the rest are refused.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import gymnasium
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv

from dist_pg.envs.wrapping import chains
from dist_pg.errors import InputError


class _Signal(NamedTuple):
    name: str
    normalizers: tuple[type, ...]  # Gymnasium's
    statistics: str  # their attribute
    switch: str  # in one that is modelled on Stable-Baselines3's VecNormalize
    indifferent: tuple[str, ...]  # Gymnasium's wrappers that do the same whatever its scale


_PASSIVE = (
    "ActionWrapper",
    "VectorActionWrapper",
    "ArrayConversion",
    "Autoreset",
    "DictInfoToList",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "DelayObservation",
    "FrameStackObservation",
    "TimeAwareObservation",
)
_RESHAPING = "FlattenObservation", "ReshapeObservation", "FilterObservation"
_SIGNALS = (
    _Signal(
        "observation",
        (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation),
        "obs_rms",
        "norm_obs",
        (*_PASSIVE, *_RESHAPING, "RewardWrapper", "VectorRewardWrapper", "NormalizeReward"),
    ),
    _Signal(
        "reward",
        (wrappers.NormalizeReward, wrappers.vector.NormalizeReward),
        "return_rms",
        "norm_reward",
        (*_PASSIVE, "ObservationWrapper", "VectorObservationWrapper", "NormalizeObservation"),
    ),
)
_MOMENTS = "obs_rms", "ob_rms", "ret_rms", "return_rms", "reward_rms"
_GYMNASIUMS_SWITCH = "update_running_mean"
_ACTING_METHODS = "step", "reset", "observation", "observations", "normalize"
_STATISTIC = re.compile(
    r"(?<![aeo])rms|normaliz|scaler|moments|stats|mean|averag|avg|(^|_)(mu|var|std|m2)($|_)"
)


class _Neutral:
    """Stands for a `RunningMeanStd`, and never moves."""

    def __init__(self, epsilon: float) -> None:
        self.mean, self.var, self.count = 0.0, 1.0 - epsilon, 0

    def update(self, values: Any) -> None:
        pass


def bypass(made: Any) -> None:
    """In a simulator of any kind, in its wrappers and in the environments within it."""
    for chain in chains(made):
        for layer in chain:
            for signal in _SIGNALS:
                if isinstance(layer, signal.normalizers):
                    setattr(layer, signal.statistics, _Neutral(vars(layer)["epsilon"]))
                elif _has_switch(layer, signal):
                    setattr(layer, signal.switch, False)
                elif isinstance(layer, AsyncVectorEnv):
                    _bypass_in_processes(layer, signal)


def _bypass_in_processes(vector: AsyncVectorEnv, signal: _Signal) -> None:
    def all_have(name: str) -> bool:
        return all(vector.call("has_wrapper_attr", name))

    if all_have(signal.switch) and not all_have(_GYMNASIUMS_SWITCH):
        vector.set_attr(signal.switch, False)
    elif all_have(signal.statistics):
        vector.set_attr(signal.statistics, [_Neutral(each) for each in vector.get_attr("epsilon")])


def known_in(found: Iterable[list[Any]]) -> tuple[str, ...]:
    """The names of the normalizers that `bypass` would set."""
    layers = (layer for chain in found for layer in chain)
    return tuple(dict.fromkeys(type(layer).__name__ for layer in layers if _is_known(layer)))


def require_raw_values_do(found: Iterable[list[Any]]) -> None:
    for chain in found:
        for depth, layer in enumerate(chain):
            if _keeps_moments(layer) and not _is_known(layer):
                raise refusal(type(layer).__name__)
            for signal in _SIGNALS:
                if _normalizes(layer, signal):
                    _require_passable(layer, chain[:depth], signal)


def suspected(found: Iterable[list[Any]]) -> dict[str, set[str]]:
    """By class, the attributes of other layers that have names like those of statistics.

    Only a trial tells whether they normalize by them.
    """
    suspects: dict[str, set[str]] = {}
    for layer in (layer for chain in found for layer in chain):
        if not (_is_known(layer) or type(layer).__module__.startswith(("gymnasium.", "dist_pg."))):
            for name in filter(lambda name: _STATISTIC.search(name.lower()), vars(layer)):
                suspects.setdefault(type(layer).__name__, set()).add(name)
    return suspects


@contextmanager
def forgotten(made: Any, suspect: str, names: set[str]) -> Iterator[None]:
    """Afterwards, these attributes of that class's layers are as they were before."""
    restorers: list[Callable[[], Any]] = []
    for layer in (layer for chain in chains(made) for layer in chain):
        if type(layer).__name__ == suspect:
            restorers += (_restorer(layer, name) for name in names & vars(layer).keys())
        elif isinstance(layer, AsyncVectorEnv):
            for name in (name for name in names if all(layer.call("has_wrapper_attr", name))):
                restorers.append(
                    partial(layer.set_attr, name, layer.call("get_wrapper_attr", name))
                )
    yield
    for restore in restorers:
        restore()


def _restorer(layer: Any, name: str) -> Callable[[], None]:
    value = vars(layer)[name]
    with suppress(Exception):  # What cannot be copied, such as a file, holds no statistics.
        value = copy.deepcopy(value, {id(layer): layer})
    return partial(setattr, layer, name, value)


def refusal(name: str) -> InputError:
    return InputError(
        f"{name} normalizes by running statistics, which a saved policy would not have. "
        "Remove that: dist_pg normalizes observations and returns itself."
    )


def _is_known(layer: Any) -> bool:
    return any(_normalizes(layer, signal) for signal in _SIGNALS)


def _normalizes(layer: Any, signal: _Signal) -> bool:
    return isinstance(layer, signal.normalizers) or _has_switch(layer, signal)


def _has_switch(layer: Any, signal: _Signal) -> bool:
    """With no statistics beside it, such an attribute would be an option of the task."""
    return signal.switch in vars(layer) and _keeps_moments(layer)


def _keeps_moments(layer: Any) -> bool:
    return any(name in vars(layer) for name in _MOMENTS)


def _require_passable(layer: Any, around: list[Any], signal: _Signal) -> None:
    name = type(layer).__name__
    if isinstance(layer, signal.normalizers):
        base = next(each for each in signal.normalizers if isinstance(layer, each))
        if not _acts_as(type(layer), base, _ACTING_METHODS):  # It may clip, for one.
            raise refusal(f"{name}, a {base.__name__} with a step of its own,")
    for outer in around:
        if not _is_indifferent(outer, signal):
            raise InputError(
                f"{type(outer).__name__} may rely on the {signal.name}s that {name} gives, whose "
                f"statistics a saved policy would not have. Remove {name} and any clipping after "
                "it: dist_pg normalizes observations and returns itself."
            )


def _is_indifferent(layer: Any, signal: _Signal) -> bool:
    """It has the `step` and the `reset` of a class that is known to be, or that adds nothing."""
    if not isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return True  # It holds environments, and is no wrapper.
    if type(layer).__module__.startswith("dist_pg."):
        return True
    if any(_has_switch(layer, other) for other in _SIGNALS if other is not signal):
        return True
    return any(
        base.__module__.startswith("gymnasium.")
        and base.__name__ in ("Wrapper", "VectorWrapper", *signal.indifferent)
        and _acts_as(type(layer), base, ("step", "reset"))
        for base in type(layer).__mro__
    )


def _acts_as(derived: type, base: type, methods: Iterable[str]) -> bool:
    return all(getattr(derived, name, None) is getattr(base, name, None) for name in methods)
