"""What an attempt takes over from a checkpoint, and what its new settings put out of date."""

import dataclasses
import logging
from typing import Any

from dist_pg.config import Config
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, summary
from dist_pg.evaluation.labels import bears_on_learning
from dist_pg.planning.choosing import differences
from dist_pg.process import secret_values
from dist_pg.progress.meter import Totals
from dist_pg.storage.checkpoints import CallbackData, Checkpoint, without_arguments
from dist_pg.trainer import env_attributes
from dist_pg.trainer.beginning import Beginning, afresh
from dist_pg.trainer.best_policy import evaluated_attributes
from dist_pg.trainer.env_attributes import Attributes

_SHAPING_THE_TASK = {"env_kwargs", "cluster.env_vars"}

log = logging.getLogger(__name__)


def resumed(
    config: Config, task: Task, attempt: int, checkpoint: Checkpoint, *, past_a_stop: bool
) -> Beginning:
    saved = checkpoint.callback_data
    has_stopped = saved.has_stopped and not past_a_stop
    will_train = checkpoint.state.env_steps < config.steps and not has_stopped
    beginning = afresh(config, task, attempt, borrowed=checkpoint.borrowed, will_train=will_train)
    try:
        beginning.learner.start_from(checkpoint.state)
    except RuntimeError as error:
        raise InputError(f"The stored weights do not fit the network: {summary(error)}") from None
    _follow_renamed_network(saved, checkpoint.config, config)
    attributes, *earlier = _attributes(checkpoint, beginning)
    if will_train:
        attributes = env_attributes.first_that_works(
            [attributes, *earlier], beginning.assignment, beginning.learner.snapshot()
        )
    prints = dict.fromkeys([*saved.fingerprints, *beginning.callback_data.fingerprints])
    callback_data = dataclasses.replace(
        saved,
        env_attributes=attributes,
        earlier_attributes=earlier,
        has_stopped=has_stopped,
        fingerprints=list(prints),
    )
    changed = differences(checkpoint.config, config)
    is_other_task = attributes != saved.env_attributes or bool(_SHAPING_THE_TASK & set(changed))
    # The latest evaluation may be what has led a callback to change the task.
    may_be_outdated = will_train and bool(evaluated_attributes(checkpoint))
    is_other_evaluation = may_be_outdated or "evaluation.env_kwargs" in changed
    return dataclasses.replace(
        beginning,
        callback_data=callback_data,
        totals=_totals(checkpoint.totals, is_other_task, is_other_evaluation),
        league=beginning.league and (checkpoint.league or beginning.league),
        resumes=_resumes(checkpoint, changed),
    )


def _attributes(checkpoint: Checkpoint, beginning: Beginning) -> list[Attributes]:
    """The stored ones that still apply, and then the earlier ones to fall back on."""
    assignment, saved = beginning.assignment, checkpoint.callback_data
    old, new = checkpoint.config.env_kwargs, assignment.config.env_kwargs
    given = [name for name in new if name not in old or new[name] != old[name]]
    gone = sorted(saved.env_attributes.keys() - assignment.task.attributes)
    if gone:
        log.warning("A callback had set %s, which the environment has no more.", ", ".join(gone))
    stored = saved.env_attributes, *saved.earlier_attributes
    candidates = [without_arguments(each, [*given, *gone]) for each in stored]
    for name in candidates[0]:
        assignment.require_settable(name)
    return candidates


def _follow_renamed_network(saved: CallbackData, before: Config, config: Config) -> None:
    """The policies that callbacks have stored name the network too."""
    for policy in saved.policies():
        if policy.get("network") and policy["network"] == before.policy.network:
            policy["network"] = config.policy.network


def _totals(stored: Totals, is_other_task: bool, is_other_evaluation: bool) -> Totals:
    if is_other_task:
        stored = dataclasses.replace(stored, are_returns_outdated=True)
    if is_other_task or is_other_evaluation:
        stored = dataclasses.replace(stored, best_return=None, evaluation_return=None)
    return stored


def _resumes(checkpoint: Checkpoint, changed: list[str]) -> list[dict[str, Any]]:
    values, step = checkpoint.config.by_name(), checkpoint.state.env_steps
    before = {name: values[name] for name in changed if bears_on_learning(name)}
    # One that an earlier release has stored must go when its user replaces it.
    before |= {x: "a secret" for x in before if list(secret_values.written_out(before[x]))}
    return [*checkpoint.resumes, *([{"step": step, "before": before}] if before and step else [])]
