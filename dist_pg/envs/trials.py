"""Finding things out about an environment by playing it briefly, with random legal actions."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs import answers, running_statistics
from dist_pg.envs.task import Task
from dist_pg.process import caller_state
from dist_pg.spaces import Spaces
from dist_pg.spaces.random_actions import one_at_random

_STEPS = 8


def seen_by_each(task: Task, observation: Any) -> list[tuple[Spaces, Any]]:
    """The spaces and the observation of each agent that is present, or of the one that there is."""
    if not task.has_many_agents:
        return [(task.spaces, observation)]
    return [(task.policies[task.policy_of(agent)], own) for agent, own in observation.items()]


def all_features(task: Task, observation: Any) -> np.ndarray:
    each = seen_by_each(task, observation)
    return np.concatenate([spaces.observations.encode(own) for spaces, own in each])


def random_action(task: Task, observation: Any, generator: np.random.Generator) -> Any:
    actions = [one_at_random(*each, generator) for each in seen_by_each(task, observation)]
    return dict(zip(observation, actions, strict=True)) if task.has_many_agents else actions[0]


def played(env: gymnasium.Env, task: Task, seed: int | None) -> bytes:
    """All that it shows and pays in a few steps, under the same draws of actions each time."""
    generator, shown = np.random.default_rng(0), []
    observation = answers.reset(env, seed)[0]
    for _ in range(_STEPS):
        shown.append(all_features(task, observation))
        action = random_action(task, observation, generator)
        observation, reward, terminated, truncated, _ = answers.step(env, action)
        shown.append(np.array([reward]))
        if terminated or truncated:
            observation = answers.reset(env)[0]
    return np.concatenate(shown).tobytes()


def require_no_own_statistics(task: Task, suspects: dict[str, set[str]]) -> None:
    """A layer has some if what it keeps of earlier episodes changes what a seed gives."""
    for suspect, names in suspects.items():
        has_some = False
        with suppress(Exception):  # Whatever plays it next explains a fault.
            first, second = _played_twice(task, suspect, set())
            if first == second:
                return
            again, after_forgetting = _played_twice(task, suspect, names)
            has_some = again == first and after_forgetting != second
        if has_some:
            raise running_statistics.refusal(suspect)


def _played_twice(task: Task, suspect: str, to_forget: set[str]) -> tuple[bytes, bytes]:
    with _built(task) as env:
        with running_statistics.forgotten(env, suspect, to_forget):
            first = played(env, task, 0)
        caller_state.seed_global_generators(0)
        return first, played(env, task, 0)


@contextmanager
def _built(task: Task) -> Iterator[gymnasium.Env]:
    with caller_state.preserved():
        caller_state.seed_global_generators(0)
        with task.make() as env:
            caller_state.seed_global_generators(0)
            yield env
