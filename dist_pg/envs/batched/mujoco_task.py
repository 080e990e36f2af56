"""What a task on batched MuJoCo says: how it starts, what is seen and earned, and when it ends."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space
from numpy.typing import ArrayLike

from dist_pg.envs.batched.engine import Batch


class Kept(NamedTuple):
    """The arrays that the run writes for a task to read."""

    command: np.ndarray
    previous_action: np.ndarray
    seconds: np.ndarray


class MujocoTask(ABC):
    """A robot's task, written once for B simulations: every array has a first axis of B.

    `env_kwargs` and `run.set_env` set the attributes of a subclass, by their names.
    """

    xml_file: str
    """The MJCF model. A relative path starts beside the module of the class that gives it."""
    frame_skip = 5
    """Steps of the physics in one step of the task."""
    timestep: float | None = None
    """Seconds in one step of the physics; by default the model's."""
    max_episode_steps: int | None = 1000
    keyframe: str | None = None
    """The model's keyframe at which episodes start; by default its reference pose."""
    action_space: Space | None = None
    """By default a Box of the actuators' ranges."""
    mass_range = (1.0, 1.0)
    """At each episode's start, each body's mass and inertia get a factor from this range."""
    friction_range = (1.0, 1.0)
    """Likewise the sliding friction, with one factor for the whole simulation."""
    reward_weights: Mapping[str, float] = MappingProxyType({})
    """For the named terms that `outcome` may give as its reward. One with no weight has 1."""
    action_delay_steps = (0, 0)
    """Each episode draws from this range by how many steps `control` gets the action late."""
    sensor_delay_steps: Mapping[str, Sequence[int]] | Sequence[int] = (0, 0)
    """Likewise for the observation, or by key for some of its parts."""
    noise_factor = 1.0
    """Scales all that `noisy` adds."""
    push_speed, push_seconds = 0.0, 5.0
    """About this often, the first free joint's velocity over the ground changes by up to that."""
    command_bounds: Sequence[Sequence[float]] = ()
    """The lowest and the highest value of each entry of `command`."""
    command_seconds = 5.0
    """How long a command lasts."""
    camera: str | None = None
    """The model's camera for videos; by default one that follows the first body."""
    _module_file: str | None = None
    _kept: Kept

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A script's class reaches a worker as a copy, and `__main__` is another file there.
        cls._module_file = getattr(sys.modules.get(cls.__module__), "__file__", None)

    def __init__(self, physics: Batch) -> None:
        self.physics, self.model = physics, physics.model
        self.qpos, self.qvel, self.ctrl = map(physics.bind, ("qpos", "qvel", "ctrl"))
        self.mass_factor = np.ones((physics.nsim, self.model.nbody))
        self.friction_factor = np.ones(physics.nsim)
        self.generator = np.random.default_rng(0)  # for draws within episodes; the run seeds it

    # The run keeps these three up to date. A subclass may use the names for something else.
    @cached_property
    def command(self) -> np.ndarray:
        """`[B, n]`, drawn from `command_bounds`."""
        return self._kept.command

    @cached_property
    def previous_action(self) -> np.ndarray:
        """The policy's action before the one that `outcome` gets; in `observed`, its latest."""
        return self._kept.previous_action

    @cached_property
    def episode_seconds(self) -> np.ndarray:
        """`[B]`, since each episode began."""
        return self._kept.seconds

    def noisy(self, values: np.ndarray, std: ArrayLike) -> np.ndarray:
        """A copy, with Gaussian noise."""
        return values + self.noise_factor * np.asarray(std) * self.generator.normal(
            size=values.shape
        )

    @abstractmethod
    def observed(self) -> list[np.ndarray] | dict[str, list[np.ndarray]]:
        """The observation's parts, each `[B, n]` or `[B]`; or such a list for each Dict key."""

    @abstractmethod
    def outcome(self, action: np.ndarray) -> tuple[Any, ...]:
        """`reward, terminated` of the step just taken, each `[B]`.

        The reward may be a dict of named terms. `terminated` is None for a task that only runs out
        of time. `truncated` may follow, for an episode that is cut though the future still has its
        value, and then a dict of metrics.
        """

    def start(self, index: int, generator: np.random.Generator) -> None:  # noqa: B027
        """Set up one simulation, which has just been put at its keyframe, for a new episode.

        What it writes to `self.model` holds for this simulation alone.
        """

    def mirror(self, observed: Any, action: np.ndarray) -> tuple[Any, np.ndarray] | None:
        """For a symmetric task: what `observed` gave and the action, as seen in a mirror."""
        return None

    def control(self, action: np.ndarray) -> None:
        """Called before each step of the task."""
        self.ctrl[:] = action


def listed_parts(parts: Any) -> list[np.ndarray]:
    """`observed` may give one array in place of a list."""
    return [parts] if isinstance(parts, np.ndarray) else parts
