"""`evaluate`: a run's return, with deterministic actions."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from dist_pg.commands._stored_run import evaluation_task_of, open_run
from dist_pg.errors import InputError
from dist_pg.evaluation import in_environment
from dist_pg.evaluation.in_environment import Evaluation
from dist_pg.planning.trust import granted
from dist_pg.process import caller_state
from dist_pg.progress import display
from dist_pg.trainer.result import RunReference, as_text


def evaluate(
    run: RunReference,
    episodes: int = 10,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    best: bool = False,
    trust: bool = False,
    tracking_uri: str | None = None,
) -> Evaluation:
    """Play `episodes` with a run's newest policy, or with its best in evaluation.

    `run` is a folder, an MLflow run id or a `Result`. `env_kwargs` are laid over those that the
    run's own evaluations had. `trust` allows whatever code someone else's run names.
    """
    for name, value, least in (("episodes", episodes, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"{name} should be a whole number of {least} or more, got {value!r}.")
    with caller_state.preserved(), display.notices(), granted(trust):
        folder, checkpoint = open_run(as_text(run), tracking_uri, best)
        return in_environment.evaluate(
            checkpoint.player(),
            evaluation_task_of(checkpoint, folder, env_kwargs),
            episodes=int(episodes),
            seed=int(seed),
            episode_limit=checkpoint.config.sampling.episode_limit,
        )
