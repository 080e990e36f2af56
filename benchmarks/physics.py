"""The speed that a run would have if all cores did nothing but its physics."""

import os
import tempfile
import time
from unittest import mock

from suite import IN_PROCESS

import dist_pg
from dist_pg.envs.batched.stepping import BatchedEnvs


def most_steps_per_second(env: str, settings: dict, steps: int) -> float:
    """It trains for so many steps, because the cost of physics depends on the contacts."""
    seconds, step = [], BatchedEnvs._step_physics

    def timed(*arguments: object) -> None:
        started = time.thread_time()
        step(*arguments)
        seconds.append(time.thread_time() - started)

    def stop_in_time(run: dist_pg.Run) -> None:
        if run.env_steps >= steps:
            run.stop()

    given = settings | IN_PROCESS | {"callbacks": [stop_in_time], "tracking_uri": "none"}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(BatchedEnvs, "_step_physics", timed),
    ):
        result = dist_pg.train(env, out=f"{folder}/run", **given)
    return len(os.sched_getaffinity(0)) * result.env_steps / sum(seconds)
