"""`play`: a run's policy, live in a window."""

import functools
import itertools
import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_pg.commands._stored_run import evaluation_task_of, open_run
from dist_pg.envs.playing import play_episode
from dist_pg.errors import InputError
from dist_pg.evaluation.episodes_played import Actor, actor_for
from dist_pg.evaluation.window import Window
from dist_pg.progress import display

_LOOK_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Showing:
    episodes: int  # that were played to their end
    env_steps: int  # for which the last policy had trained


class _Outdated(Exception):
    """The run has a newer policy."""


@display.notices()
def play(
    run: str,
    *,
    episodes: int | None,
    seed: int,
    best: bool,
    env_kwargs: dict[str, Any],
    tracking_uri: str | None,
) -> Showing:
    """Every few seconds it looks for a newer checkpoint, and begins an episode with that."""
    folder, checkpoint = open_run(run, tracking_uri, best)
    task = evaluation_task_of(checkpoint, folder, env_kwargs)
    generator, ended, looked_at = np.random.default_rng([seed, 1]), 0, time.monotonic()

    def draw_and_act(actor: Actor, observation: Any) -> Any:
        nonlocal checkpoint, looked_at
        if not window.draw():
            raise KeyboardInterrupt
        if time.monotonic() - looked_at > _LOOK_SECONDS:
            shown, looked_at = checkpoint.state.env_steps, time.monotonic()
            with suppress(InputError):  # A checkpoint may just be giving way to the next.
                checkpoint = open_run(run, tracking_uri, best)[1]
            if checkpoint.state.env_steps != shown:
                raise _Outdated
        return actor.act(observation, generator)

    with closing(Window(task.seeded(seed))) as window, suppress(KeyboardInterrupt):
        for number in itertools.count():
            if ended == episodes:
                break
            act = functools.partial(draw_and_act, actor_for(checkpoint.cast(), task))
            with suppress(_Outdated):
                played = play_episode(window.env, act, seed=None if number else seed, limit=2**62)
                ended, step = ended + 1, f"{checkpoint.state.env_steps:,}"
                log.info("The policy of step %s has earned %.5g.", step, sum(played.rewards))
    return Showing(ended, checkpoint.state.env_steps)
