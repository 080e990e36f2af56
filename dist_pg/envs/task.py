"""A checked environment: all that any process needs to build the same one."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec

from dist_pg.envs import env_pool, masks
from dist_pg.envs.agents import Team
from dist_pg.envs.batched.robots import OneRobot
from dist_pg.envs.protocol import COMMAND_INDEX
from dist_pg.envs.vectorized import OneOfVector
from dist_pg.envs.wrapping import Wrappers, wrapped
from dist_pg.process import user_code
from dist_pg.spaces import Spaces

Kind = Literal["gymnasium", "vector", "envpool", "pettingzoo", "robot"]

# How the other kinds play single episodes. Each takes the recipe, an index and more arguments.
_AS_ONE_ENV: dict[Kind, Any] = {
    "vector": OneOfVector,
    "envpool": env_pool.OneOfEnvPool,
    "pettingzoo": Team,
    "robot": OneRobot,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    kind: Kind
    spec: EnvSpec
    kwargs: dict[str, Any]
    module: str  # imported for what it registers; may be empty
    folders: tuple[str, ...]  # where the user's modules and files are
    wrappers: Wrappers
    action_mask: str
    critic_only: tuple[str, ...]
    takes_index: bool

    def make(self, index: int = COMMAND_INDEX, **more: Any) -> gymnasium.Env:
        """One environment with Gymnasium's interface, whatever the kind."""
        with self.building():
            if self.kind == "gymnasium":
                kwargs = {"disable_env_checker": True, **self.arguments(index), **more}
                env = gymnasium.make(self.spec, **kwargs)
            else:
                env = _AS_ONE_ENV[self.kind](self, index, **more)
            if self.kind not in ("gymnasium", "robot"):
                return env  # `build` has put their own kind of wrappers around the simulator.
            env = wrapped(env, self.wrappers, gymnasium.wrappers)
            return masks.into_observation(env, self.action_mask)

    def build(self, index: int, **more: Any) -> Any:
        """A vector environment or one of PettingZoo's, as its function gives it."""
        with self.building():
            made = self.factory()(**self.spec.kwargs | self.arguments(index) | more)
            return wrapped(made, self.wrappers, gymnasium.wrappers.vector)

    def factory(self) -> Any:
        entry_point = self.spec.entry_point or self.spec.vector_entry_point
        with self.building():
            return user_code.load(entry_point) if isinstance(entry_point, str) else entry_point

    def arguments(self, index: int = COMMAND_INDEX) -> dict[str, Any]:
        return self.kwargs | self._own_xml() | ({"index": index} if self.takes_index else {})

    @contextmanager
    def building(self) -> Iterator[None]:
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
    agents: int  # the columns that one environment fills
    attributes: frozenset[str]  # of the environment and its wrappers
    cautions: tuple[str, ...]


def _on_mujoco_warning(message: str) -> None:
    if "settotalmass" not in message:  # about Gymnasium's own HalfCheetah, at every load
        log.warning("MuJoCo: %s", message)
