"""What a robot's attributes ask for: commands, pushes, delays and weighted rewards."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import mujoco
import numpy as np

from dist_pg.envs.batched.delays import Delay, require_steps
from dist_pg.envs.batched.mujoco_task import Kept, MujocoTask
from dist_pg.errors import InputError, suggest

CHECKED = (
    *("reward_weights", "action_delay_steps", "sensor_delay_steps", "noise_factor"),
    *("push_speed", "push_seconds", "command_bounds", "command_seconds"),
)


def require_sound(name: str, value: Any) -> None:
    """For one of `CHECKED`."""
    if name == "reward_weights":
        if not (isinstance(value, Mapping) and all(map(_is_finite, value.values()))):
            raise InputError(f"reward_weights is {value!r}. Give a number for each term's name.")
    elif name.endswith("_delay_steps"):
        is_by_key = name == "sensor_delay_steps" and isinstance(value, Mapping)
        for bounds in value.values() if is_by_key else [value]:
            require_steps(name, bounds)
    elif name == "command_bounds":
        pairs = [each for each in value if np.shape(each) == (2,)] if np.iterable(value) else None
        if pairs is None or len(pairs) != len(value) or not all(map(_is_range, pairs)):
            raise InputError(f"command_bounds is {value!r}. Give (lowest, highest) for each entry.")
    elif not (
        isinstance(value, Real) and (float(value) > 0 or (value == 0 and "seconds" not in name))
    ):
        raise InputError(f"{name} is {value!r}. Give a number, which for seconds is above 0.")


class Conditions:
    def __init__(self, task: MujocoTask, action_shape: tuple[int, ...]) -> None:
        for name in CHECKED:
            require_sound(name, getattr(task, name))
        self._task, count = task, task.physics.nsim
        self._step_seconds = task.frame_skip * task.model.opt.timestep
        self._action_delay, self._sensor_delays = Delay(count), dict[str | None, Delay]()
        self._command_age = np.zeros(count, np.int64)
        self.kept = Kept(
            command=np.zeros((count, len(task.command_bounds))),
            previous_action=np.zeros((count, *action_shape)),
            seconds=np.zeros(count),
        )

    def start(self, index: int, generator: np.random.Generator) -> None:
        task, delays = self._task, self._task.sensor_delay_steps
        self.kept.previous_action[index] = self.kept.seconds[index] = 0
        self._draw_command(index, generator)
        self._action_delay.draw(index, task.action_delay_steps, generator)
        by_key: Any = delays if isinstance(delays, Mapping) else {None: delays}
        for key in dict.fromkeys([*self._sensor_delays, *by_key]):
            if key not in self._sensor_delays:
                self._sensor_delays[key] = Delay(len(self._command_age))
            self._sensor_delays[key].draw(index, by_key.get(key, (0, 0)), generator)

    def before_physics(self, action: Any, age: np.ndarray, active: np.ndarray | None) -> Any:
        """Returns the action that reaches the robot."""
        task = self._task
        if task.push_speed:
            is_pushed = task.generator.random(len(age)) < self._step_seconds / task.push_seconds
            is_pushed &= True if active is None else active
            kicks = task.generator.uniform(-1, 1, (np.count_nonzero(is_pushed), 2))
            task.qvel[is_pushed, self._ground_velocity()] += task.push_speed * kicks
        self.kept.seconds[:] = (age + (1 if active is None else active)) * self._step_seconds
        return self._action_delay.late(action, age)

    def after_outcome(self, action: Any, generators: list[np.random.Generator]) -> None:
        if self.kept.previous_action.shape == np.shape(action):  # A Dict action has no shape.
            self.kept.previous_action[:] = action
        if self.kept.command.size:
            self._command_age += 1
            is_due = (self._command_age + 0.5) * self._step_seconds > self._task.command_seconds
            for index in np.flatnonzero(is_due).tolist():
                self._draw_command(index, generators[index])

    def as_sensed(
        self, parts: dict[Any, np.ndarray], age: np.ndarray, *, keep: bool
    ) -> dict[Any, np.ndarray]:
        """`parts` is the observation by key, or under None if it has no keys."""
        for key, delay in self._sensor_delays.items():
            if key is None:
                whole = np.concatenate(list(parts.values()), 1)
                if (late := delay.late(whole, age, keep=keep)) is not whole:
                    edges = np.cumsum([each.shape[1] for each in parts.values()])[:-1]
                    parts = dict(zip(parts, np.split(late, edges, 1), strict=True))
            elif key in parts:
                parts[key] = delay.late(parts[key], age, keep=keep)
            else:
                raise InputError(
                    f"sensor_delay_steps names '{key}', which observed() does not give."
                )
        return parts

    def weighted(self, terms: Mapping[str, Any]) -> dict[str, np.ndarray]:
        weights = self._task.reward_weights
        for name in weights.keys() - terms.keys():
            hint = suggest(name, terms)
            raise InputError(f"reward_weights names '{name}', which outcome() does not give.{hint}")
        return {
            name: weights.get(name, 1.0) * np.asarray(terms[name], np.float64) for name in terms
        }

    def _draw_command(self, index: int, generator: np.random.Generator) -> None:
        bounds, command = self._task.command_bounds, self.kept.command
        if len(bounds) != command.shape[1]:
            raise InputError(f"command_bounds has to keep its {command.shape[1]} entries.")
        if len(bounds):
            command[index], self._command_age[index] = generator.uniform(*np.transpose(bounds)), 0

    def _ground_velocity(self) -> slice:
        model = self._task.model
        if not len(free := np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE)):
            raise InputError("push_speed needs a free joint, and the model has none.")
        return slice(first := model.jnt_dofadr[free[0]], first + 2)


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_range(pair: Any) -> bool:
    return all(map(_is_finite, pair)) and pair[0] <= pair[1]
