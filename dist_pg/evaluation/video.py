"""One episode as an MP4, with no display."""

import functools
import itertools
import math
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from dist_pg.envs import answers
from dist_pg.envs.kinds import KINDS
from dist_pg.envs.playing import play_episode
from dist_pg.envs.protocol import COMMAND_INDEX
from dist_pg.envs.task import Task
from dist_pg.errors import InputError, TrainingError
from dist_pg.evaluation.episodes_played import acting, actor_for
from dist_pg.policies.player import Cast
from dist_pg.process import child_process
from dist_pg.process.extras import require_extra

MAX_FPS = 30


def film(
    cast: Cast,
    task: Task,
    path: Path,
    *,
    steps: int,
    seed: int,
    timeout: float,
    since_progress: bool = False,
    cancel: threading.Event | None = None,
    index: int = COMMAND_INDEX,
    call: Callable[..., Any] = child_process.call,
) -> int:
    """Returns the number of frames. MuJoCo picks its OpenGL at import, so each try is a process."""
    require_extra("video", "imageio_ffmpeg")
    headless, failures = ["egl", "osmesa", "disable"] if sys.platform == "linux" else [""], []
    work = functools.partial(_video, cast, task, steps, seed, index)
    limits = {"timeout": timeout, "since_progress": since_progress, "cancel": cancel}
    for backend in [os.environ["MUJOCO_GL"]] if "MUJOCO_GL" in os.environ else headless:
        variables = {"MUJOCO_GL": backend, "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        try:
            frames, content = call(work, variables=variables, **limits)
        except TrainingError as error:
            failures.append(str(error))
            continue
        if not frames:
            raise InputError(f"{task.name} has no render mode rgb_array in its metadata.")
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_name(f".{path.name}")).write_bytes(content)
        partial.replace(path)
        return frames
    raise TrainingError(
        f"rendering failed ({failures[0]}). Without a display, MuJoCo needs EGL or OSMesa: "
        "on Debian, apt-get install libosmesa6"
    )


def _video(cast: Cast, task: Task, steps: int, seed: int, index: int) -> tuple[int, bytes]:
    """The frames and the file's content. There are none if the environment cannot be drawn."""
    if not KINDS[task.kind].is_built_once:
        with task.make(index) as env:
            if "rgb_array" not in env.metadata.get("render_modes", []):
                return 0, b""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "video")
        return _write_video(cast, task, path, steps, seed, index), path.read_bytes()


def _write_video(cast: Cast, task: Task, path: Path, steps: int, seed: int, index: int) -> int:
    import imageio_ffmpeg

    act = acting(actor_for(cast, task), np.random.default_rng([seed, 1]))
    with task.seeded(seed).make(index, render_mode="rgb_array") as env:
        fps = env.metadata.get("render_fps") or MAX_FPS
        stride, step_numbers = math.ceil(fps / MAX_FPS), itertools.count()
        brightest: list[int] = []  # of each frame
        answers.reset(env, seed)
        height, width = np.asarray(env.render()).shape[:2]
        writer = imageio_ffmpeg.write_frames(
            str(path),
            (width, height),
            fps=fps / stride,
            macro_block_size=2,
            output_params=["-f", "mp4"],
        )

        def draw_and_act(observation: Any) -> Any:
            if next(step_numbers) % stride == 0:
                frame = np.ascontiguousarray(env.render(), np.uint8)
                writer.send(frame)
                brightest.append(int(frame.max()))
            return act(observation)

        with closing(writer):
            next(writer)
            play_episode(env, draw_and_act, seed=seed, limit=steps)
    if not any(brightest):
        raise TrainingError("every frame is black")
    return len(brightest)
