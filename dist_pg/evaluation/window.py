"""An environment in a window: MuJoCo's viewer, its own, or else one that shows its frames."""

import copy
import os
import sys
import threading
import time
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from dist_pg.envs.kinds.robots import OneRobot
from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.evaluation.video import MAX_FPS
from dist_pg.process.extras import require_extra

_CLOSING_SECONDS = 10.0


class Window:
    """Call `draw` before each action. It keeps to the simulator's own pace."""

    def __init__(self, task: Task) -> None:
        _require_display()
        with task.make() as env:
            modes, is_mujoco = env.metadata.get("render_modes", []), _has_physics(env)
        mode = None if is_mujoco else next((x for x in ("rgb_array", "human") if x in modes), "")
        if mode == "":
            raise InputError(f"{task.name} has no render mode rgb_array or human in its metadata.")
        if mode == "rgb_array":
            require_extra("video", "pygame")
        shown: dict[str, Any] = {"render_mode": mode} if mode else {}
        self.env, self._mode = task.make(**shown), mode
        self._seconds, self._due = 1 / (self.env.metadata.get("render_fps") or MAX_FPS), 0.0
        self._viewer: Any = None
        self._threads: set[threading.Thread] = set()

    def draw(self) -> bool:
        """Returns whether the window is still open."""
        if self._mode == "human":  # It draws and waits by itself.
            return True
        is_open = self._draw_frame() if self._mode else self._draw_physics()
        time.sleep(max(self._due - time.monotonic(), 0))
        self._due = max(self._due, time.monotonic() - self._seconds) + self._seconds
        return is_open

    def close(self) -> None:
        if self._viewer:
            self._viewer.close()
            # It closes in its own thread, which would crash if Python ended OpenGL meanwhile.
            for thread in self._threads:
                thread.join(_CLOSING_SECONDS)
        if self._mode == "rgb_array" and (pygame := sys.modules.get("pygame")):
            pygame.display.quit()
        self.env.close()

    def _draw_physics(self) -> bool:
        """The viewer gets copies, so nothing that is done in it changes the episode."""
        from mujoco import viewer

        base: Any = self.env.unwrapped
        model, data = (
            base.model_and_data() if isinstance(base, OneRobot) else (base.model, base.data)
        )
        if not self._viewer:
            self._model, self._data = (own := copy.copy(model)), mujoco.MjData(own)
            before = set(threading.enumerate())
            self._viewer = viewer.launch_passive(
                own, self._data, show_left_ui=False, show_right_ui=False
            )
            self._threads = set(threading.enumerate()) - before
            self._viewer.cam.type, self._viewer.cam.trackbodyid = (
                mujoco.mjtCamera.mjCAMERA_TRACKING,
                1,
            )
        with self._viewer.lock():
            for name in "qpos", "qvel", "ctrl", "mocap_pos", "mocap_quat":
                getattr(self._data, name)[:] = getattr(data, name)
            self._data.time = data.time
            mujoco.mj_forward(self._model, self._data)
        self._viewer.sync()
        return bool(self._viewer.is_running())

    def _draw_frame(self) -> bool:
        import pygame

        frame = np.asarray(self.env.render(), np.uint8).swapaxes(0, 1)
        pygame.display.init()
        screen = pygame.display.get_surface() or pygame.display.set_mode(frame.shape[:2])
        screen.blit(pygame.surfarray.make_surface(frame), (0, 0))
        pygame.display.flip()
        return not any(event.type == pygame.QUIT for event in pygame.event.get())


def _has_physics(env: gymnasium.Env) -> bool:
    return isinstance(env.unwrapped, OneRobot | MujocoEnv)


def _require_display() -> None:
    """Without one, MuJoCo's viewer would wait for ever."""
    import glfw

    is_named = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if not (is_named and (sys.platform == "darwin" or glfw.init())):
        raise InputError("There is no display to show it on. dist-pg record makes a video.")
