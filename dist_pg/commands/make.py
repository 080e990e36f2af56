"""`dist_pg.make`: a target or a run's task as a Gymnasium environment, to look at and debug."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium

from dist_pg.commands._stored_run import open_run, task_of
from dist_pg.planning import targets
from dist_pg.planning.trust import granted
from dist_pg.process import caller_state, user_code
from dist_pg.tracking import lookup
from dist_pg.trainer.result import Result, RunReference, as_text


def make(
    target: RunReference | Callable[..., Any],
    /,
    *,
    render_mode: str | None = None,
    trust: bool = False,
    tracking_uri: str | None = None,
    **env_kwargs: Any,
) -> gymnasium.Env:
    """One environment whose observations `Policy.act` takes, with its wrappers and its mask.

    `target` is whatever `train` takes, or a run, whose task it gives as its callbacks left it.
    Other keywords are laid over its `env_kwargs`.
    """
    name = user_code.name_of(target) if callable(target) else as_text(target)
    is_run = isinstance(target, Result) or lookup.is_in_mlflow(name) or Path(name).is_dir()
    with caller_state.preserved(), granted(trust):
        if is_run:
            folder, checkpoint = open_run(name, tracking_uri)
            task = task_of(checkpoint, folder, env_kwargs)
        else:
            task = targets.resolve(name, {"env_kwargs": env_kwargs})[1]
        shown: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
        return task.make(**shown)
