"""`evaluate`: a run's return, alone or against an opponent."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from dist_pg.commands._borrowing import players_of
from dist_pg.commands._stored_run import evaluation_task_of, open_run
from dist_pg.config.settings import RANDOM
from dist_pg.errors import InputError
from dist_pg.evaluation import matches, of_a_run
from dist_pg.evaluation.episodes_played import Stage, random_cast
from dist_pg.evaluation.in_environment import Evaluation
from dist_pg.planning.trust import granted
from dist_pg.policies.player import Cast
from dist_pg.process import caller_state
from dist_pg.progress import display
from dist_pg.trainer.result import RunReference, as_text


def evaluate(
    run: RunReference,
    episodes: int = 10,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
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

    An `opponent` is "random" or another run. The run takes each side in turn, or only that of
    its `policy`, and the opponent plays all other agents.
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
        if opponent is None:
            if policy:
                raise InputError("policy picks a side against an opponent, so give one too.")
            is_self_play = matches.is_self_play(config, task)
            return of_a_run.evaluate(cast, stage, int(episodes), is_self_play=is_self_play)
        sides = matches.sides_of(task, policy)
        theirs: Cast = random_cast(task)
        if opponent != RANDOM:
            needed = matches.policies_against(task, sides)
            theirs = players_of(as_text(opponent), needed, task, tracking_uri)
        return matches.play(cast, theirs, stage, sides, int(episodes))
