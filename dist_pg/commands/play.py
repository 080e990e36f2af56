"""`play`: a run's policy, live in a window."""

import itertools
import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_pg.commands._stored_run import evaluation_task_of, open_run
from dist_pg.envs import answers
from dist_pg.errors import InputError
from dist_pg.evaluation.episodes_played import actor_for
from dist_pg.evaluation.window import Window
from dist_pg.progress import display

_LOOK_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Showing:
    episodes: int  # that were played to their end
    env_steps: int  # for which the last policy had trained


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
    with closing(Window(task.seeded(seed))) as window, suppress(KeyboardInterrupt):
        for number in itertools.count():
            step, actor = checkpoint.state.env_steps, actor_for(checkpoint.cast(), task)
            observation, earned = answers.reset(window.env, None if number else seed)[0], 0.0
            while checkpoint.state.env_steps == step:
                if not window.draw():
                    return Showing(ended, step)
                action = actor.act(observation, generator)
                observation, reward, terminated, truncated, _ = answers.step(window.env, action)
                earned += reward
                if time.monotonic() - looked_at > _LOOK_SECONDS:
                    with suppress(InputError):  # A checkpoint may just be giving way to the next.
                        checkpoint = open_run(run, tracking_uri, best)[1]
                    looked_at = time.monotonic()
                if terminated or truncated:
                    ended += 1
                    log.info("The policy of step %s has earned %.5g.", f"{step:,}", earned)
                    break
            if ended == episodes:
                break
    return Showing(ended, step)
