"""`evaluate`: a run's return, alone, beside a baseline or against an opponent."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from dist_pg.commands._borrowing import players_of
from dist_pg.commands._stored_run import evaluation_task_of, open_run
from dist_pg.config.settings import RANDOM
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.evaluation import matches, of_a_run
from dist_pg.evaluation.episodes_played import Stage, random_cast
from dist_pg.evaluation.in_environment import Evaluation
from dist_pg.planning import elsewhere
from dist_pg.planning.trust import granted
from dist_pg.policies.player import Cast, RulePlayer
from dist_pg.process import caller_state, user_code
from dist_pg.progress import display
from dist_pg.trainer.result import Result, RunReference, as_text

_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


def evaluate(
    run: RunReference,
    episodes: int = 10,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    baseline: RunReference | Callable[[Any], Any] | None = None,
    opponent: RunReference | None = None,
    policy: str | None = None,
    seed: int = 0,
    best: bool = False,
    trust: bool = False,
    tracking_uri: str | None = None,
) -> Evaluation:
    """Play `episodes` with a run's newest policy, or with its best in evaluation.

    `run` is a folder, an MLflow run id or a `Result`. `env_kwargs` are laid over those that the
    run's own evaluations had. `trust` allows whatever code someone else's run names.

    A `baseline` is a function of the observation, "random" or another run. It plays as many
    episodes, on the same seeds. An `opponent` is "random" or another run. The run takes each side
    in turn, or only that of its `policy`, and the opponent plays all other agents.
    """
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} should be a whole number of {least} or more, got {value!r}.")
    with caller_state.preserved(), display.notices(), granted(trust):
        folder, checkpoint = open_run(as_text(run), tracking_uri, best)
        task, config = evaluation_task_of(checkpoint, folder, env_kwargs), checkpoint.config
        cast, stage = checkpoint.cast(), Stage(task, int(seed), config.sampling.episode_limit)
        if policy:
            checkpoint.only(policy)  # It refuses an unknown name.
        if policy and opponent is None:
            raise InputError("policy picks a side against an opponent, so give one too.")
        beside = None if baseline is None else {**cast, **_baseline(baseline, task, tracking_uri)}
        if opponent is None:
            is_self_play = matches.is_self_play(config, task)
            play: Callable[[], Evaluation] = functools.partial(
                of_a_run.evaluate, cast, stage, int(episodes), beside, is_self_play=is_self_play
            )
        else:
            sides = matches.sides_of(task, policy)
            theirs: Cast = random_cast(task)
            if opponent != RANDOM:
                needed = matches.policies_against(task, sides)
                theirs = players_of(as_text(opponent), needed, task, tracking_uri)
            play = functools.partial(
                matches.play, cast, theirs, stage, sides, int(episodes), beside
            )
        if KINDS[task.kind].is_built_once:  # The caller may have one, or evaluate again.
            with task.building():
                return elsewhere.in_a_child(play, config)
        return play()


def _baseline(given: Any, task: Task, tracking_uri: str | None) -> Cast:
    """For the policies that have learned."""
    if given == RANDOM:
        return {name: random_cast(task)[name] for name in task.learning}
    if isinstance(given, str) and _FUNCTION.fullmatch(given) and not Path(given).exists():
        with user_code.importing_from(["."]):
            given = user_code.load_function(given, "baseline")
    if callable(given):
        return dict.fromkeys(task.learning, RulePlayer(given))
    if not isinstance(given, str | os.PathLike | Result):
        raise InputError(
            f"baseline takes a function of the observation, 'random' or a run, and got a "
            f"{type(given).__name__}."
        )
    return players_of(as_text(given), task.learning, task, tracking_uri)
