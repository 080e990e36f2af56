"""A checked environment: all that any process needs to build the same one."""

import inspect
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec

from dist_pg.envs.protocol import COMMAND_INDEX
from dist_pg.envs.wrapping import Wrappers, wrapped
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Outline, Spaces

log = logging.getLogger(__name__)
_said: set[str] = set()


@dataclass(frozen=True)
class Recipe:
    kind: str  # its name in `KINDS`
    make_one: Callable[..., gymnasium.Env]  # that kind's `finished_one`
    spec: EnvSpec
    kwargs: dict[str, Any]
    module: str  # imported for what it registers; may be empty
    folders: tuple[str, ...]  # where the user's modules and files are
    wrappers: Wrappers
    action_mask: str
    critic_only: tuple[str, ...]
    takes_index: bool
    # Variables that reach a worker this way, since Ray's dashboard would show its own.
    secrets: dict[str, str] = field(repr=False)
    # What a run's callbacks have set, for `make` to set too.
    changed_attributes: dict[str, Any] = field(default_factory=dict, kw_only=True)

    def make(self, index: int = COMMAND_INDEX, **more: Any) -> gymnasium.Env:
        """One environment with Gymnasium's interface, whatever the kind."""
        with self.building():
            return self.make_one(self, index, **more)

    def call(self, index: int, **more: Any) -> Any:
        """The simulator as the target's class or function gives it, with `env_kwargs`."""
        with self.building():
            return self.factory()(**self.spec.kwargs | self.arguments(index) | more)

    def build(self, index: int, **more: Any) -> Any:
        """`call`, in the user's wrappers. A bare name is that of a vector wrapper."""
        with self.building():
            return wrapped(self.call(index, **more), self.wrappers, gymnasium.wrappers.vector)

    def factory(self) -> Any:
        entry_point = self.spec.entry_point or self.spec.vector_entry_point
        with self.building():
            return user_code.load(entry_point) if isinstance(entry_point, str) else entry_point

    def takes(self, parameter: str) -> bool:
        """Whether the target's class or function does."""
        try:
            return parameter in inspect.signature(self.factory()).parameters
        except ValueError:  # A compiled function may have no signature.
            return False

    def arguments(self, index: int = COMMAND_INDEX) -> dict[str, Any]:
        os.environ.update(self.secrets)
        kwargs = secret_values.filled_in(self.kwargs)
        return kwargs | self._own_xml() | ({"index": index} if self.takes_index else {})

    @contextmanager
    def building(self) -> Iterator[None]:
        os.environ.update(self.secrets)
        for name in self.secrets:
            secret_values.read(name)  # From now on this process hides it.
        # MuJoCo's own handler writes MUJOCO_LOG.TXT into the current folder.
        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_on_mujoco_warning)
        with user_code.importing_from(self.folders), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="gymnasium")
            if self.module:
                user_code.load(self.module)
            yield

    def _own_xml(self) -> dict[str, str]:
        """Gymnasium would look for a bare name among its own models, and not beside the config."""
        name = self.kwargs.get("xml_file")
        paths = (Path(folder, name) for folder in self.folders if isinstance(name, str))
        return next(({"xml_file": str(path.resolve())} for path in paths if path.is_file()), {})


@dataclass(frozen=True)
class Task(Recipe):
    name: str
    spaces: Spaces
    time_limit: int | None
    longest_episode: int | None  # the time limit, or else PettingZoo's `max_cycles`
    agents: int  # the lanes that one environment fills
    has_many_agents: bool
    attributes: frozenset[str]  # of the environment and its wrappers
    cautions: tuple[str, ...]

    @property
    def outline(self) -> Outline:
        return Outline(self.spaces, self.agents, self.longest_episode)


def _on_mujoco_warning(message: str) -> None:
    """Each is said once, whatever its numbers, since thousands of episodes may repeat it."""
    kind = re.sub(r"\d+", "", message)
    if kind not in _said and "settotalmass" not in message:  # about Gymnasium's own HalfCheetah
        _said.add(kind)
        log.warning("MuJoCo: %s", message)
