"""What is wrong with an environment, and what to do about it."""

import re
import time
import warnings
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import check_env

from dist_pg.envs import answers, trials
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, TrainingError, summary

_STEPS = 1000
_SECONDS = 3.0
# Gymnasium's advice on bounds and on registration, none of which matters to dist_pg.
_HARMLESS = re.compile("infinity|symmetric and normalized|not having a spec|unwrapped version")
_FIXES = {
    "seed|deterministic|random number": "Call super().reset(seed=seed); draw from self.np_random.",
    "not within|not in|dtype|shape": "Make observation_space match what reset and step return.",
    "unpack|tuple|elements|four|five": "reset returns (observation, info), and step returns "
    "(observation, reward, terminated, truncated, info).",
    "share an object": "Return a new array and a new info from each call.",
}


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)  # training would fail
    warnings: list[str] = field(default_factory=list)
    step_seconds: float | None = None


def inspect(task: Task) -> Findings:
    findings = Findings(warnings=list(task.cautions))
    if task.kind == "gymnasium":
        _run_gymnasiums_checker(task, findings)
    with task.make() as env:
        try:
            _roll_out(env, task, findings)
        except Exception as error:
            text = str(error) if isinstance(error, InputError | TrainingError) else summary(error)
            findings.faults.append(_with_fix(text))
    if not (findings.faults or KINDS[task.kind].is_built_once):
        findings.warnings += _about_seeds(task)
    findings.warnings = list(dict.fromkeys(findings.warnings))
    return findings


def _about_seeds(task: Task) -> list[str]:
    def episodes(seed: int) -> list[bytes]:
        with closing(task.seeded(seed).make()) as env:
            return [trials.played(env, task, seed), trials.played(env, task, None)]

    fix = "Draw from the seed that reset is given, or from a parameter seed."
    first = episodes(1)
    if first != episodes(1):
        return [f"One seed gives other episodes each time, so a run may not repeat. {fix}"]
    if first[0] != first[1] and first == episodes(2):
        return [f"Every seed gives the same episodes, so all workers would play alike. {fix}"]
    return []


def _run_gymnasiums_checker(task: Task, findings: Findings) -> None:
    with task.make() as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:  # dist_pg copes with some of these; the rollout tells which
            findings.warnings.append(_with_fix(summary(error)))
    for warning in caught:
        text = re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message))
        if not _HARMLESS.search(text):
            findings.warnings.append(_with_fix(" ".join(text.split())[:300]))


def _roll_out(env: Any, task: Task, findings: Findings) -> None:
    generator, has_paid = np.random.default_rng(0), False
    observation = answers.reset(env, seed=0)[0]
    rewards: list[float] = []
    episodes, seconds = 0, 0.0

    while len(rewards) < _STEPS and seconds < _SECONDS:
        for spaces, own in trials.seen_by_each(task, observation):
            spaces.rows.pack(own)
        if not np.isfinite(trials.all_features(task, observation)).all():
            raise InputError(f"Step {len(rewards)}: an observation is NaN or infinite. Bound it.")
        action = trials.random_action(task, observation, generator)
        started = time.perf_counter()
        observation, reward, terminated, truncated, _ = answers.step(env, action)
        # In a zero-sum game the agents' rewards cancel.
        has_paid |= any(env.returns.values()) if task.has_many_agents else bool(reward)
        if terminated or truncated:
            observation, episodes = answers.reset(env)[0], episodes + 1
        seconds += time.perf_counter() - started
        if not np.isfinite(reward):
            raise InputError(f"Step {len(rewards) + 1}: the reward is {reward}. Return one number.")
        rewards.append(reward)

    findings.step_seconds = seconds / len(rewards)
    if not episodes and task.time_limit is None:
        findings.warnings.append(
            f"No episode ended in {len(rewards)} steps, so there may be no return to show. "
            f"{task.how_to_limit}."
        )
    if not has_paid:
        findings.warnings.append(
            f"Random actions earned nothing in {len(rewards)} steps, so learning may never start. "
            "Reward progress as well as success."
        )


def _with_fix(problem: str) -> str:
    fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, problem))
    return f"{problem} {next(fixes, '')}".strip()
