"""`check`: an environment's faults, its cost, and how many workers would feed the learner."""

import dataclasses
import functools
import math
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from dist_pg.commands._borrowing import borrow
from dist_pg.envs import inspection
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, with_result
from dist_pg.experience.delivery import Delivery
from dist_pg.learning.graphs import CHECKED_UPDATES
from dist_pg.learning.learner import Learner
from dist_pg.planning import elsewhere
from dist_pg.planning.targets import resolve
from dist_pg.progress import advice, display
from dist_pg.sampling.sampler import Sampler
from dist_pg.spaces import brief
from dist_pg.trainer import machine
from dist_pg.trainer.beginning import afresh

_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class Report:
    env: str
    kind: str  # of simulator
    observation_space: str
    action_space: str
    faults: list[str]
    warnings: list[str]
    guesses: list[str]
    backend: str | None = None
    step_microseconds: float | None = None  # on one worker, the policy included
    learner_microseconds: float | None = None  # for each fresh step
    suggested_workers: int | None = None


@display.notices()
def check(target: str, settings: dict[str, Any]) -> Report:
    config, task = resolve(target, settings)
    borrowed, task = borrow(config, task, tracking_uri=None)
    inspect = functools.partial(inspection.inspect, task)
    is_built_once = KINDS[task.kind].is_built_once  # which this process needs for the timing
    found = elsewhere.in_a_child(inspect, config) if is_built_once else inspect()
    observation, action = _described(task, "observation"), _described(task, "action")
    guesses = advice.guesses(config, task)
    report = Report(
        config.env, task.kind, observation, action, found.faults, found.warnings, guesses
    )
    if found.step_seconds is None:
        raise _refusal(report)

    # As much of a batch as a second allows, so that a slow environment is checked quickly too.
    affordable = math.ceil(_TIMING_SECONDS / found.step_seconds)
    envs = min(config.most_envs_per_worker, affordable)
    sampling = config.sampling.model_dump() | {"envs_per_worker": envs, "whole_episodes": False}
    update = "clip" if config.update == "ppo" else config.update
    method = {"estimator": "causal", "update": update} if config.sampling.whole_episodes else {}
    learner = config.learner.model_dump() | {"baseline": "value"}
    config = config.changed(workers=0, learners=1, sampling=sampling, learner=learner, **method)
    with machine.torch_for_learning(config.learner.threads):
        beginning = afresh(config, task, borrowed=borrowed)
        try:
            with closing(Sampler(beginning.assignment, worker=0)) as sampler:
                fragment = min(config.fragment, affordable // envs)
                delivery = sampler.sample(beginning.learner.snapshot(), fragment)
        except InputError as error:
            raise _refusal(dataclasses.replace(report, faults=[str(error)])) from None
        learning = _learning_seconds_per_step(beginning.learner, delivery)
    stepping = delivery.busy_seconds / delivery.steps
    return dataclasses.replace(
        report,
        warnings=[*report.warnings, *delivery.notices.values()],
        backend=beginning.assignment.backend.name,
        step_microseconds=stepping * 1e6,
        learner_microseconds=learning * 1e6,
        suggested_workers=math.ceil(stepping / learning),
    )


def _described(task: Task, role: str) -> str:
    each = [f"{x}: {brief(getattr(spaces, role))}" for x, spaces in task.named_policies.items()]
    return "; ".join(each) or brief(getattr(task.spaces, role))


def _learning_seconds_per_step(learner: Learner, delivery: Delivery) -> float:
    """A GPU's first updates capture its graphs and check them, so a later one counts."""
    copies = math.ceil(learner.config.sampling.fresh_steps / delivery.steps)
    for _ in range(1 + (CHECKED_UPDATES if learner.device_type == "cuda" else 0)):
        started = time.perf_counter()
        batches = [dataclasses.replace(x, version=learner.version) for x in delivery.batches]
        learner.update(batches * copies)
    return (time.perf_counter() - started) / (copies * delivery.steps)


def _refusal(report: Report) -> InputError:
    return with_result(InputError(f"{report.env} cannot be trained on. {report.faults[0]}"), report)
