"""The user's `MujocoTask` on batched physics: the order of its calls, and what they must give."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
from gymnasium.spaces import Box, Space

from dist_pg.envs.batched import conditions, model_file, randomization
from dist_pg.envs.batched.built_in_task import Outcome
from dist_pg.envs.batched.conditions import Conditions
from dist_pg.envs.batched.mujoco_task import MujocoTask, listed_parts
from dist_pg.envs.batched.physics import Physics
from dist_pg.envs.batched.rewinding import rewound
from dist_pg.envs.batched.stepping import BatchedEnvs
from dist_pg.envs.protocol import Share
from dist_pg.envs.task import Recipe
from dist_pg.errors import InputError, suggest

# These are read once, when the simulations are built.
FIXED = "xml_file", "frame_skip", "timestep", "max_episode_steps", "action_space"


class RobotEnvs(BatchedEnvs):
    _physics: Physics

    def __init__(self, recipe: Recipe, share: Share) -> None:
        task = _built(recipe, share)
        super().__init__(share, frame_skip=task.frame_skip, time_limit=task.max_episode_steps)
        self._adopt(task)
        self._fixed = {name: getattr(task, name) for name in FIXED}
        self.action_space = _action_space(task)
        self._conditions = Conditions(task, self.action_space.shape or ())
        self._critic_only, self._is_randomized = recipe.critic_only, False
        task._kept = self._conditions.kept
        self._drawn_from: dict[int, Any] = {}  # each generator's state before its latest start
        self._has_idled = np.zeros(len(self._all), bool)
        self.seed(share)

    def seed(self, share: Share) -> None:
        self._generators = [np.random.default_rng(seed) for seed in share.seeds]
        self.task.generator = np.random.default_rng([*share.seeds[:1], 1])

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name in attributes.keys() & randomization.RANGES:
            randomization.require_range(name, attributes[name])
        for name in attributes.keys() & conditions.CHECKED:
            conditions.require_sound(name, attributes[name])
        if "keyframe" in attributes:
            _keyframe_id(self.task.model, attributes["keyframe"])
        for name, value in copy.deepcopy(attributes).items():
            setattr(self.task, name, _over_the_classes(type(self.task), name, value))

    def observe(self, *, keep: bool = True) -> np.ndarray:
        """In the order of `Spaces`: by key, with those of the critic last."""
        if not isinstance(sensed := self.observe_nested(keep=keep), dict):
            return sensed
        keys = sorted(sensed, key=lambda key: (key in self._critic_only, key))
        return np.concatenate([sensed[key] for key in keys], 1)

    def observe_nested(self, *, keep: bool = True) -> Any:
        """With `keep` it is a new step's, and joins those that delayed sensors will show."""
        observed = self.task.observed()
        by_key = observed if isinstance(observed, dict) else {None: observed}
        joined = {key: self._joined(parts) for key, parts in by_key.items()}
        sensed = self._conditions.as_sensed(joined, self._steps, keep=keep)
        return sensed if isinstance(observed, dict) else sensed[None]

    def _observe_endings(self) -> np.ndarray:
        """`observed` may keep a history, and runs again for all once the ended have restarted."""
        with rewound(self.task, len(self._all), leave=[self._physics, self.task.model]):
            return self.observe(keep=False)

    def _to_restart(self, ended: np.ndarray, active: np.ndarray | None) -> np.ndarray:
        """The task's methods cannot leave out a simulation that waits for the others to finish.

        So once they have, it starts its episode again, from the same draws.
        """
        if active is None:
            return ended
        self._has_idled |= ~active
        if len(ended) < np.count_nonzero(active):
            return ended
        waiting = np.flatnonzero(self._has_idled & (self._steps == 0))
        for index in waiting.tolist():
            self._generators[index].bit_generator.state = self._drawn_from[index]
        return np.union1d(ended, waiting)

    def _joined(self, parts: list[np.ndarray]) -> np.ndarray:
        count, parts = len(self._all), listed_parts(parts)
        for part in parts:
            if np.shape(part)[:1] != (count,):
                raise InputError(
                    f"observed() gave a part of shape {np.shape(part)}, "
                    f"but each needs a first axis for the {count} simulations."
                )
        return np.concatenate([part.reshape(count, -1) for part in parts], 1, dtype=np.float32)

    def _outcome(self, action: Any) -> Outcome:
        given, count = self.task.outcome(action), len(self._all)
        arrays = list(given) if isinstance(given, tuple) else []
        has_metrics = len(arrays) > 2 and isinstance(arrays[-1], Mapping | None)
        metrics = arrays.pop() if has_metrics else None
        if len(arrays) not in (2, 3) or arrays[0] is None:
            raise InputError(
                "outcome() should return (reward, terminated), and may add truncated and a dict."
            )
        terms = self._conditions.weighted(arrays[0]) if isinstance(arrays[0], Mapping) else None
        named = dict(zip(("reward", "terminated", "truncated"), arrays, strict=False))
        if terms is not None:
            del named["reward"]
            named |= {f"reward term '{name}'": values for name, values in terms.items()}
        for name, values in named.items():
            if values is not None and np.shape(values) != (count,):
                raise InputError(
                    f"outcome() gave a {name} of shape {np.shape(values)}, and not {(count,)}."
                )
        reward, terminated, truncated = (*arrays, None)[:3]
        if terms is not None:
            reward, metrics = (
                sum(terms.values(), np.zeros(count)),
                {**(metrics or {}), "reward": terms},
            )
        self._conditions.after_outcome(action, self._generators)
        return Outcome(np.array(reward, np.float64), _flags(terminated), metrics, _flags(truncated))

    def _control(self, action: Any, active: np.ndarray | None) -> None:
        self.task.control(self._conditions.before_physics(action, self._steps, active))

    def _unstable(self) -> np.ndarray | None:
        return self._physics.unstable.copy() if np.count_nonzero(self._physics.unstable) else None

    def _reset_physics(self, ids: np.ndarray) -> None:
        task, physics = self.task, self._physics
        self._has_idled[ids] = False
        for index in ids.tolist():
            self._drawn_from[index] = self._generators[index].bit_generator.state
        self._is_randomized |= randomization.is_wanted(task)
        if self._is_randomized:
            randomization.draw(task, physics.parameters, ids, self._generators)
        physics.reset(ids, _keyframe_id(task.model, task.keyframe))
        for index in ids.tolist():
            self._conditions.start(index, self._generators[index])
            with physics.parameters.edited_by(index):
                task.start(index, self._generators[index])
        physics.forward(ids)
        for name, value in self._fixed.items():
            if getattr(task, name) is not value and getattr(task, name) != value:
                raise InputError(f"The task has changed its {name}. Set it only in __init__.")


def _built(recipe: Recipe, share: Share) -> MujocoTask:
    as_written, spec = recipe.factory(), recipe.spec
    limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
    given: dict[str, Any] = copy.deepcopy(limit | spec.kwargs | recipe.arguments())
    known = {*dir(as_written), *FIXED}
    for name in given.keys() - known:
        hint = suggest(name, known) or " Give it a first value in the class's body."
        raise InputError(f"{as_written.__name__} has no attribute '{name}'.{hint}")
    # A property's setter may edit the model, so it needs the task.
    for_setters = {name: given.pop(name) for name in list(given) if _has_setter(as_written, name)}
    given = {name: _over_the_classes(as_written, name, given[name]) for name in given}
    task_class: Any = type(as_written.__name__, (as_written,), given)
    path = model_file.find(as_written, given.get("xml_file"), recipe.folders)
    model = mujoco.MjModel.from_xml_path(str(path))
    model.opt.timestep = task_class.timestep or model.opt.timestep
    task = task_class(physics := Physics(model, len(share.seeds), share.threads))
    for name, value in for_setters.items():
        setattr(task, name, value)
    if getattr(task, "model", None) is not model or task.xml_file != task_class.xml_file:
        raise InputError(
            f"{as_written.__name__}.__init__ must call super().__init__(physics), and cannot "
            "replace the model or the xml_file. Edit self.model in place, or use env_kwargs."
        )
    if task.timestep != task_class.timestep:
        task.model.opt.timestep = task.timestep
    _require_timing(task)
    physics.reload()
    return task


def _over_the_classes(task_class: Any, name: str, value: Any) -> Any:
    """Some of the reward's weights can be given, and the others stay."""
    if name == "reward_weights" and isinstance(value, Mapping):
        return {**task_class.reward_weights, **value}
    return value


def _has_setter(task_class: type, name: str) -> bool:
    attribute = inspect.getattr_static(task_class, name, None)
    return isinstance(attribute, property) and attribute.fset is not None


def _require_timing(task: MujocoTask) -> None:
    limit = 1 if task.max_episode_steps is None else task.max_episode_steps
    if not (isinstance(task.frame_skip, int | np.integer) and task.frame_skip > 0):
        raise InputError(f"frame_skip is {task.frame_skip!r}. Give a whole number from 1 on.")
    if not limit >= 1:
        raise InputError(f"max_episode_steps is {limit!r}. Give a number from 1 on, or None.")
    if not task.model.opt.timestep > 0:
        raise InputError(f"timestep is {task.model.opt.timestep}. Give seconds above 0.")


def _action_space(task: MujocoTask) -> Space:
    model, space = task.model, task.action_space
    if space is None:
        limited = model.actuator_ctrllimited[:, None].astype(bool)
        low, high = np.where(limited, model.actuator_ctrlrange, [-np.inf, np.inf]).T
        return Box(low.astype(np.float32), high.astype(np.float32))
    if type(task).control is MujocoTask.control and space.shape != (model.nu,):
        raise InputError(
            f"action_space is {space}, but the model has {model.nu} controls. "
            "Give it that shape, or write control()."
        )
    return space


def _keyframe_id(model: mujoco.MjModel, keyframe: str | None) -> int:
    try:
        return -1 if keyframe in (None, "") else model.key(keyframe).id
    except (LookupError, TypeError):
        names = [model.key(index).name for index in range(model.nkey)]
        raise InputError(f"The model has no keyframe {keyframe!r}, only {names}.") from None


def _flags(values: Any) -> np.ndarray | None:
    return None if values is None else np.array(values, bool)
