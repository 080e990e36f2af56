"""The user's own `MujocoTask`: many at once for training, and one alone to evaluate and to film."""

import copy
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict, Space
from mujoco.batch import Batch

from dist_pg.envs.batched.built_in_task import Outcome
from dist_pg.envs.batched.mujoco_task import MujocoTask
from dist_pg.envs.batched.stepping import BatchedEnvs
from dist_pg.envs.kind import Backend, Kind, Traits, one_by_one
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Recipe, Task
from dist_pg.envs.wrapping import layers
from dist_pg.errors import InputError, suggest

# These are read once, when the simulations are built.
_FIXED = {"xml_file", "frame_skip", "timestep", "max_episode_steps", "action_space"}
_VIDEO_SIZE = {"height": 360, "width": 480}


class RobotKind(Kind):
    name = "robot"

    def is_factory(self, factory: Any) -> bool:
        return isinstance(factory, type) and issubclass(factory, MujocoTask)

    def require_usable(self, recipe: Recipe) -> None:
        if recipe.action_mask == "info" and not recipe.wrappers:
            raise InputError("A MujocoTask has no action masks, unless a wrapper adds them.")

    def one(self, recipe: Recipe, index: int, **more: Any) -> gymnasium.Env:
        return OneRobot(recipe, **more)

    def traits(self, env: gymnasium.Env) -> Traits:
        robot: Any
        *wrappers, robot = layers(env)
        return Traits(robot.attribute_names().union(*map(vars, wrappers)), robot.max_episode_steps)

    def backend(self, task: Task, setting: str) -> Backend:
        if setting == "gymnasium":
            return one_by_one("sampling.backend asks for it")
        if task.wrappers:
            return one_by_one("a MujocoTask with wrappers")
        return Backend(self.name, RobotEnvs)


class RobotEnvs(BatchedEnvs):
    def __init__(self, recipe: Recipe, share: Share) -> None:
        task_class = _with_attributes(recipe.factory(), recipe.arguments())
        super().__init__(
            share, frame_skip=task_class.frame_skip, time_limit=task_class.max_episode_steps
        )
        model = mujoco.MjModel.from_xml_path(str(_xml_path(task_class, recipe.factory())))
        model.opt.timestep = task_class.timestep or model.opt.timestep
        self._adopt(task_class(Batch(model, len(share.seeds), nthread=share.threads)))
        self.action_space = self.task.action_space or _actuator_ranges(model)
        self._critic_only, self._is_randomized = recipe.critic_only, False
        self._bind_fields()
        self.seed(share)

    def seed(self, share: Share) -> None:
        self._generators = [np.random.default_rng(seed) for seed in share.seeds]
        self.task.generator = np.random.default_rng([*share.seeds[:1], 1])

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in copy.deepcopy(attributes).items():
            setattr(self.task, name, value)

    def observe(self) -> np.ndarray:
        """In the order of `Spaces`: by key, with those of the critic last."""
        observed = self.task.observed()
        if isinstance(observed, dict):
            keys = sorted(observed, key=lambda key: (key in self._critic_only, key))
            observed = [part for key in keys for part in _listed(observed[key])]
        return self._joined(observed)

    def observe_nested(self) -> Any:
        observed = self.task.observed()
        if isinstance(observed, dict):
            return {key: self._joined(parts) for key, parts in observed.items()}
        return self._joined(observed)

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        count, parts = len(self._all), _listed(parts)
        for part in parts:
            if np.shape(part)[:1] != (count,):
                raise InputError(
                    f"observed() gave a part of shape {np.shape(part)}, "
                    f"but each needs a first axis for the {count} simulations."
                )
        return np.concatenate([part.reshape(count, -1) for part in parts], 1, dtype=np.float32)

    def _outcome(self, action: Any) -> Outcome:
        given, count = self.task.outcome(action), len(self._all)
        if not (isinstance(given, tuple) and len(given) in (2, 3)):
            raise InputError("outcome() should return (reward, terminated), and may add a dict.")
        reward, terminated, metrics = Outcome(*given)
        for name, values in (("reward", reward), ("terminated", terminated)):
            if values is not None and np.shape(values) != (count,):
                raise InputError(
                    f"outcome() gave a {name} of shape {np.shape(values)}, and not {(count,)}."
                )
        ends = None if terminated is None else np.array(terminated, bool)
        return Outcome(np.array(reward, np.float64), ends, metrics)

    def _reset_physics(self, ids: np.ndarray) -> None:
        task = self.task
        self._is_randomized |= {*task.mass_range, *task.friction_range} != {1}
        if self._is_randomized:
            self._randomize(ids)
        keyframe = task.model.key(task.keyframe).id if task.keyframe else -1
        self._physics.reset(ids, keyframe, stage=mujoco.mjtStage.mjSTAGE_NONE)
        for index in ids.tolist():
            task.start(index, self._generators[index])
        self._physics.forward(ids)

    def _randomize(self, ids: np.ndarray) -> None:
        task, model, expand = self.task, self.task.model, self._physics.expand
        for index in ids.tolist():
            generator = self._generators[index]
            task.mass_factor[index] = generator.uniform(*task.mass_range, model.nbody)
            task.friction_factor[index] = generator.uniform(*task.friction_range)
        mass, friction = task.mass_factor[ids], task.friction_factor[ids, None]
        expand("body_mass")[ids] = mass * model.body_mass
        expand("body_inertia")[ids] = mass[:, :, None] * model.body_inertia
        expand("geom_friction")[ids, :, 0] = friction * model.geom_friction[:, 0]
        expand("pair_friction")[ids, :, :2] = friction[:, :, None] * model.pair_friction[:, :2]
        self._physics.set_const(ids)

    def _bind_fields(self) -> None:
        """A field such as `xpos` holds zeros until the call after it is first asked for."""
        assert self.action_space.shape is not None
        action = np.zeros((len(self._all), *self.action_space.shape), self.action_space.dtype)
        self.restart(self._all)
        with np.errstate(all="ignore"):
            self.observe()
            self.task.control(action)
            self._outcome(action)


class OneRobot(gymnasium.Env):
    def __init__(self, recipe: Recipe, render_mode: str | None = None) -> None:
        self._envs = RobotEnvs(recipe, Share(seeds=[0]))
        self._task, self._renderer = self._envs.task, None
        self.max_episode_steps, self.render_mode = self._task.max_episode_steps, render_mode
        seconds = self._task.frame_skip * self._task.model.opt.timestep
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / seconds)}
        self.action_space, self.observation_space = self._envs.action_space, _like(self._observe())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._envs.seed(Share([seed]))
        self._envs.reset()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = self._envs.advance(np.asarray(action)[None], None)
        means = self._envs.infos.take_means()
        info = {
            name.removeprefix("info/"): means[name] for name in means if name.startswith("info/")
        }
        return self._observe(), float(reward[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        model, data = self._task.model, self._task.physics.get_data(0)
        mujoco.mj_forward(model, data)
        self._renderer = renderer = self._renderer or mujoco.Renderer(model, **_VIDEO_SIZE)
        renderer.update_scene(data, self._task.camera or _following_camera(model))
        return renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        self._envs.set_attributes({name: value})
        return True

    def attribute_names(self) -> set[str]:
        return set(dir(self._task)) - _FIXED

    def _observe(self) -> Any:
        stacked = self._envs.observe_nested()
        return {key: stacked[key][0] for key in stacked} if type(stacked) is dict else stacked[0]


def _with_attributes(task_class: Any, attributes: dict[str, Any]) -> Any:
    known = {*dir(task_class), *_FIXED}
    for name in attributes.keys() - known:
        hint = suggest(name, known) or " Give it a first value in the class's body."
        raise InputError(f"{task_class.__name__} has no attribute '{name}'.{hint}")
    return type(task_class.__name__, (task_class,), copy.deepcopy(attributes))


def _xml_path(task_class: type[MujocoTask], as_written: type) -> Path:
    if not hasattr(task_class, "xml_file"):
        raise InputError(f"{task_class.__name__} needs an xml_file, in it or in env_kwargs.")
    source = getattr(inspect.getmodule(as_written), "__file__", None)
    path = Path(source).parent / task_class.xml_file if source else Path(task_class.xml_file)
    if not path.is_file():
        raise InputError(f"The xml_file of {task_class.__name__} is not at {path}.")
    return path


def _actuator_ranges(model: mujoco.MjModel) -> Box:
    limited = model.actuator_ctrllimited[:, None].astype(bool)
    low, high = np.where(limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
    return Box(low.astype(np.float32), high.astype(np.float32))


def _like(observation: Any) -> Space:
    if isinstance(observation, dict):
        return Dict({key: _like(part) for key, part in observation.items()})
    return Box(-np.inf, np.inf, observation.shape)


def _listed(parts: Any) -> list[np.ndarray]:
    return [parts] if isinstance(parts, np.ndarray) else parts


def _following_camera(model: mujoco.MjModel) -> mujoco.MjvCamera:
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, 1
    return camera
