"""The user's own `MujocoTask`: many at once for training, and one alone to evaluate and to film."""

import dataclasses
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict, Space

from dist_pg.envs.batched import mirror_finding
from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.batched.parameters import SharedAssetError
from dist_pg.envs.batched.robot_envs import FIXED, RobotEnvs
from dist_pg.envs.infos import PHYSICS
from dist_pg.envs.kind import Backend, Kind, Traits, one_by_one
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import layers
from dist_pg.errors import InputError
from dist_pg.spaces import Spaces
from dist_pg.spaces.actions import Actions

_VIDEO_SIZE = {"height": 360, "width": 480}


class RobotKind(Kind):
    name = "robot"

    def is_factory(self, factory: Any) -> bool:
        return isinstance(factory, type) and issubclass(factory, MujocoTask)

    def require_usable(self, recipe: Recipe) -> None:
        if recipe.action_mask == "info" and not recipe.wrappers:
            raise InputError("A MujocoTask has no action masks, unless a wrapper adds them.")
        with recipe.building():
            _take_a_step(recipe, count=1)

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneRobot(recipe, **more)

    def after_trial(self, recipe: Recipe, env: gymnasium.Env, spaces: Spaces) -> Recipe:
        if recipe.wrappers:  # They may change what the mirror is about.
            return recipe
        robot: Any = env.unwrapped
        return dataclasses.replace(recipe, mirror=mirror_finding.of_task(robot.task, spaces))

    def traits(self, env: gymnasium.Env) -> Traits:
        robot: Any
        *wrappers, robot = layers(env)
        return Traits(robot.attribute_names().union(*map(vars, wrappers)), robot.max_episode_steps)

    def backend(self, task: Task, setting: str) -> Backend:
        if setting == "gymnasium":
            return one_by_one("sampling.backend asks for it")
        if task.wrappers:
            return one_by_one("a MujocoTask with wrappers")
        try:
            with task.building():
                _take_a_step(task, count=2)
        except SharedAssetError:
            return one_by_one("start() gives each simulation its own terrain or mesh")
        return Backend(self.name, RobotEnvs)


class OneRobot(gymnasium.Env):
    """`task` is the user's `MujocoTask`, with one simulation."""

    def __init__(self, recipe: Recipe, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError("A MujocoTask renders only rgb_array. dist-pg play shows it live.")
        self._envs = RobotEnvs(recipe, Share(seeds=[0]))
        self.task = self._envs.task
        self._renderer: Any = None
        self.max_episode_steps, self.render_mode = self.task.max_episode_steps, render_mode
        seconds = self.task.frame_skip * self.task.model.opt.timestep
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / seconds)}
        self.action_space = self._envs.action_space
        self.observation_space = _like(self.reset()[0])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._envs.seed(Share([seed]))
        self.close()  # A renderer keeps the terrain and the textures that it began with.
        self._envs.restart(np.array([0]))
        self._observation = self._observe()
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self._envs.advance(np.array(action)[None], None)
        terminated, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        info = {name: _only(values) for name, values in step.metrics.items()}
        if step.unstable is None:
            self._observation = self._observe()
        if terminated or truncated:
            info[PHYSICS] = "stable" if step.unstable is None else "unstable"
        return self._observation, float(step.reward[0]), terminated, truncated, info

    def render(self) -> Any:
        physics = self.task.physics
        if self._renderer is None:
            self._filmed = physics.get_model(0)
            self._renderer = mujoco.Renderer(self._filmed, **_VIDEO_SIZE)
        model, data = physics.get_model(0, self._filmed), physics.get_data(0)
        mujoco.mj_forward(model, data)
        self._renderer.update_scene(data, self.task.camera or _following_camera(model))
        return self._renderer.render()

    def model_and_data(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """The task's model, and a copy of the simulation's state."""
        return self.task.model, self.task.physics.get_data(0)

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self._envs.set_attributes({name: value})
        return True

    def attribute_names(self) -> set[str]:
        return set(dir(self.task)).difference(FIXED)

    def _observe(self) -> Any:
        stacked = self._envs.observe_nested()
        return {key: stacked[key][0] for key in stacked} if type(stacked) is dict else stacked[0]


def _take_a_step(recipe: Recipe, count: int) -> None:
    """With a task that is then thrown away, so that its mistakes show before a run begins."""
    envs = RobotEnvs(recipe, Share(range(count)))
    envs.reset()
    actions = Actions(envs.action_space)
    envs.step(actions.decode(np.zeros((count, actions.size))))


def _only(values: Any) -> Any:
    if isinstance(values, dict):
        return {name: _only(each) for name, each in values.items()}
    return values[0] if np.ndim(values) else values


def _like(observation: Any) -> Space:
    if isinstance(observation, dict):
        return Dict({key: _like(part) for key, part in observation.items()})
    return Box(-np.inf, np.inf, observation.shape)


def _following_camera(model: mujoco.MjModel) -> mujoco.MjvCamera:
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, 1
    return camera
