"""A checked environment: all that any process needs to build the same one."""

import dataclasses
import inspect
import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from dist_pg.envs import masks, mujoco_envs, running_statistics
from dist_pg.envs.protocol import COMMAND_INDEX, SEEDS
from dist_pg.envs.wrapping import Wrappers, wrapped
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.process import secret_values, user_code
from dist_pg.spaces import Outline, Spaces
from dist_pg.spaces.mirror import Mirror

LIMIT_KEY = "max_episode_steps"
Mode = AutoresetMode | Literal["no end seen", "unclear"]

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
    # Variables that reach a worker this way, since Ray's dashboard would show its own.
    secrets: dict[str, str] = field(repr=False)
    # What a run's callbacks have set, for `make` to set too.
    changed_attributes: dict[str, Any] = field(default_factory=dict, kw_only=True)
    supplied: frozenset[str] = frozenset()  # of the parameters `index` and `seed`, by the run
    seed: int = 0
    given_policies: Mapping[str, str | list[str]] = field(default_factory=dict)  # by the user
    frozen: tuple[str, ...] = ()  # the policies that do not learn
    # The rest is what `finding` has learnt by building it.
    mask_source: masks.Source = None
    bypassed: tuple[str, ...] = ()  # the normalizing wrappers that pass raw values on
    imposed_limit: int | None = None  # a `max_episode_steps` that the simulator does not take
    autoreset_mode: Mode = "no end seen"  # of a vector environment
    agents: int = 1  # the lanes that one environment fills at its start

    takes_turns: bool = False
    players: tuple[Any, ...] = ()  # the two agents, if there are just two
    is_zero_sum: bool = False  # Their returns were seen to sum to a constant.
    hides_nothing: bool = False  # Such a game of turns, with no luck and no hidden move.
    # Both are empty where all agents share one policy that the user has not named.
    named_policies: dict[str, Spaces] = field(default_factory=dict)
    policy_by_agent: dict[Any, str] = field(default_factory=dict)
    mirror: Mirror | None = None

    def policy_of(self, agent: Any) -> str:
        return self.policy_by_agent.get(agent, MAIN_POLICY)

    def seeded(self, seed: int) -> Self:
        """For a class or a function that takes its seed as it builds."""
        return dataclasses.replace(self, seed=seed % SEEDS)

    def make(self, index: int = COMMAND_INDEX, **more: Any) -> gymnasium.Env:
        """One environment with Gymnasium's interface, whatever the kind."""
        with self.building():
            return self.make_one(self, index, **more)

    def call(self, index: int, **more: Any) -> Any:
        """The simulator as the target's class or function gives it, with `env_kwargs`."""
        with self.building():
            made = self.factory()(**self.spec.kwargs | self.arguments(index) | more)
        mujoco_envs.guard_within(made)
        return made

    def build(self, index: int, **more: Any) -> Any:
        """`call`, in the user's wrappers. A bare name is that of a vector wrapper."""
        with self.building():
            return self.wrap(self.call(index, **more), gymnasium.wrappers.vector)

    def wrap(self, made: Any, library: ModuleType) -> Any:
        made = wrapped(made, self.wrappers, library)
        if self.bypassed:
            running_statistics.bypass(made)
        return made

    def factory(self) -> Any:
        entry_point = self.spec.entry_point or self.spec.vector_entry_point
        with self.building():
            return user_code.load(entry_point) if isinstance(entry_point, str) else entry_point

    def parameter(self, name: str) -> inspect.Parameter | None:
        """Of the target's class or function."""
        try:
            return inspect.signature(self.factory()).parameters.get(name)
        except ValueError:  # A compiled function may have no signature.
            return None

    def takes(self, name: str) -> bool:
        return self.parameter(name) is not None

    def needs(self, name: str) -> bool:
        """Whether it takes that, and has no default for it."""
        return (found := self.parameter(name)) is not None and found.default is found.empty

    def arguments(self, index: int = COMMAND_INDEX) -> dict[str, Any]:
        os.environ.update(self.secrets)
        kwargs = secret_values.filled_in(self.kwargs) | self._own_xml()
        ours = {"index": index, "seed": self.seed}
        given = {
            name: kwargs[name] for name in kwargs if name != LIMIT_KEY or not self.imposed_limit
        }
        return given | {name: ours[name] for name in self.supplied}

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


@dataclass(frozen=True, kw_only=True)
class Task(Recipe):
    name: str
    spaces: Spaces  # with several policies, those of one of them
    time_limit: int | None
    longest_episode: int | None  # the time limit, or what else is known, such as `max_cycles`
    how_to_limit: str  # what gives it a time limit, as the start of a sentence
    has_many_agents: bool
    attributes: frozenset[str]  # of the environment and its wrappers
    cautions: tuple[str, ...]

    @property
    def policies(self) -> dict[str, Spaces]:
        return self.named_policies or {MAIN_POLICY: self.spaces}

    @property
    def learning(self) -> dict[str, Spaces]:
        return {name: each for name, each in self.policies.items() if name not in self.frozen}

    @property
    def outline(self) -> Outline:
        """The policies share their settings, which are chosen for the one that sees most."""
        largest = max(self.learning.values(), key=lambda spaces: spaces.features)
        return Outline(
            largest,
            self.agents,
            self.longest_episode,
            self.is_zero_sum,
            hides_nothing=self.hides_nothing,
            has_mirror=self.mirror is not None,
            all_have_images=all(spaces.has_images for spaces in self.learning.values()),
        )


def _on_mujoco_warning(message: str) -> None:
    """Each is said once, whatever its numbers, since thousands of episodes may repeat it."""
    kind = re.sub(r"\d+", "", message)
    if kind not in _said and "settotalmass" not in message:  # about Gymnasium's own HalfCheetah
        _said.add(kind)
        log.warning("MuJoCo: %s", message)
