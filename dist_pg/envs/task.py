"""A checked environment id: all that any process needs to build the same environment."""

import importlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
from gymnasium.envs.registration import EnvSpec

from dist_pg.errors import InputError, suggest
from dist_pg.spaces import Spaces

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    spec: EnvSpec
    kwargs: dict[str, Any]
    module: str  # imported for what it registers; may be empty
    folders: tuple[str, ...]  # where the user's modules are
    spaces: Spaces
    time_limit: int | None

    @property
    def name(self) -> str:
        return f"{self.module}:{self.spec.id}" if self.module else self.spec.id

    @property
    def module_folder(self) -> Path | None:
        """The user's folder that holds `module`; None if it is installed, or there is none."""
        top = self.module.partition(".")[0]
        places = (Path(folder) for folder in self.folders if top)
        return next((p for p in places if (p / top).is_dir() or (p / f"{top}.py").is_file()), None)

    def make(self) -> gymnasium.Env:
        with importing_from(self.folders):
            if self.module:
                importlib.import_module(self.module)
            return _make(self.spec, self.kwargs)


def find(name: str, kwargs: dict[str, Any], folders: Sequence[str] = ()) -> Task:
    """Look `name` up and build it once, so that a wrong id or argument fails at once."""
    module, _, env_id = name.rpartition(":")
    with importing_from(folders):
        try:
            if module:
                importlib.import_module(module)
        except Exception as error:
            raise InputError(f"Cannot import '{module}': {_summary(error)}") from error
        if env_id not in gymnasium.registry:
            raise InputError(f"Unknown environment '{env_id}'.{_nearest(env_id)}")
        spec = gymnasium.registry[env_id]
        try:
            env = _make(spec, kwargs)
        except Exception as error:
            given = f" with env_kwargs {', '.join(kwargs)}" if kwargs else ""
            raise InputError(f"Cannot build {env_id}{given}: {_summary(error)}") from error
    with env:
        spaces = Spaces(env.observation_space, env.action_space)
    time_limit = env.spec.max_episode_steps if env.spec else None
    return Task(spec, kwargs, module, tuple(folders), spaces, time_limit)


@contextmanager
def importing_from(folders: Sequence[str]) -> Iterator[None]:
    """Make the user's modules importable, and leave no `__pycache__` beside them."""
    full = dict.fromkeys(str(Path(folder).absolute()) for folder in folders)
    sys.path.extend(folder for folder in full if folder not in sys.path)
    importlib.invalidate_caches()
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _make(spec: EnvSpec, kwargs: dict[str, Any]) -> gymnasium.Env:
    # MuJoCo's own handler writes MUJOCO_LOG.TXT into the current folder.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_on_mujoco_warning)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="gymnasium")
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})


def _on_mujoco_warning(message: str) -> None:
    if "settotalmass" not in message:  # about Gymnasium's own HalfCheetah, at every load
        log.warning("MuJoCo: %s", message)


def _nearest(env_id: str) -> str:
    versions = [known for known in gymnasium.registry if known.lower() == env_id.lower()] or [
        known for known, spec in gymnasium.registry.items() if spec.name.lower() == env_id.lower()
    ]
    if versions:
        return f" Did you mean '{versions[-1]}'?"
    return suggest(env_id, gymnasium.registry) or " Name your own as module:EnvId."


def _summary(error: Exception) -> str:
    # Gymnasium appends the whole spec and all arguments to a constructor's TypeError.
    text = str(error).split(" was raised from the environment creator")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:300]}"
