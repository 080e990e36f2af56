"""Datasets in Minari's format, with two entries in each episode's infos.

`unclipped_action` is the action before it was clipped to its space, and `log_prob` is its
log-probability, or its log-density in the environment's units. Like all of Minari's infos they
have a first row for the reset, which is unused.
"""

import importlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from dist_pg.envs.task import Task
from dist_pg.errors import InputError
from dist_pg.experience.episode import Episode
from dist_pg.process import secret_values
from dist_pg.process.extras import require_extra
from dist_pg.spaces import Spaces
from dist_pg.spaces.leaves import stack, unstack

FORMAT = 1


@dataclass(frozen=True)
class Dataset:
    name: str
    spaces: Spaces
    episodes: list[Episode]  # in the environment's units
    env: str | None
    env_settings: dict[str, Any]  # its arguments and wrappers
    foreign_wrappers: list[str]  # named by another tool, and left out of `env_settings`
    bypassed: list[str]  # the normalizing wrappers that are known to have passed raw values on

    def episodes_for(self, spaces: Spaces, whose: str) -> list[Episode]:
        """With actions and log-probabilities in the units of a policy for these spaces."""
        spaces.require_same(self.spaces, ours=whose, theirs=f"the dataset {self.name}")
        actions = spaces.actions
        return [
            replace(
                each,
                action=actions.from_env_units(each.action),
                log_prob=None if each.log_prob is None else each.log_prob + actions.log_scale,
            )
            for each in self.episodes
        ]

    def require_raw(self, task: Task) -> None:
        """`task` is the dataset's own environment, in which a normalizer may once have acted."""
        for name in sorted(set(task.bypassed) - {*self.bypassed, "NormalizeReward"}):
            raise InputError(
                f"The dataset {self.name} may hold what {name} gave, without its statistics, and "
                "a clone would read raw observations. Collect it anew from a run on raw values."
            )

    def require_log_probs(self) -> None:
        if any(episode.log_prob is None for episode in self.episodes):
            raise InputError(
                f"The dataset {self.name} has no log-probabilities (infos 'log_prob'), "
                "which importance weights need. `dist-pg collect` records them."
            )


def write(path: Path, task: Task, episodes: Iterable[Episode]) -> None:
    """The folder appears only when it is whole."""
    minari, spaces, dataset_id = _minari(), task.spaces, _minari_id(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent)) / "dataset"
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
    try:
        partial.mkdir()
        storage = minari.dataset.minari_storage.MinariStorage.new(
            partial / "data", spaces.observation, spaces.action, jpeg_encoding=False
        )
        storage.update_episodes(_buffer(episode, spaces) for episode in episodes)
        settings = {
            "env_kwargs": task.kwargs | _changed_arguments(task),
            "wrappers": task.wrappers,
            "action_mask": task.action_mask,
        }
        origin = {"env": task.name, **settings, "bypassed": task.bypassed}
        metadata = {
            "dataset_id": dataset_id,
            "minari_version": minari.__version__,
            "dist_pg": {"format": FORMAT, **origin},
        }
        with task.make() as env, suppress(TypeError, ValueError):  # not every spec is JSON
            if env.spec:
                metadata["env_spec"] = secret_values.hidden(env.spec.to_json())
        storage.update_metadata(metadata)
        partial.rename(path)
    finally:
        shutil.rmtree(partial.parent)


def read(name: str, folders: Sequence[str] = ()) -> Dataset:
    """`name` is a dataset's folder, or the id of one that Minari has on this machine."""
    minari, folder = _minari(), locate(name, folders)
    try:
        metadata = json.loads((folder / "data/metadata.json").read_bytes())
        origin = metadata.get("dist_pg") or _origin_of_another_tool(metadata)
        if origin["format"] > FORMAT:
            raise InputError(f"{name} was written by a newer dist_pg; upgrade dist_pg.")
        # Without them Minari would run the environment that the file names, to ask it.
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(f"The dataset {name} does not state its spaces.")
        if metadata["data_format"] != "hdf5":  # the others may hold pickles
            raise InputError(
                f"The dataset {name} is stored as {metadata['data_format']}, not hdf5."
            )
        stored = minari.MinariDataset(folder / "data")
        spaces = Spaces(stored.observation_space, stored.action_space)
        episodes = [_episode(each, spaces, name) for each in stored if len(each.rewards)]
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
        raise InputError(f"The dataset {name} is damaged: {str(error)[:200]}") from None
    if not episodes:
        raise InputError(f"The dataset {name} has no episodes.")
    settings = {
        key: origin[key] for key in ("env_kwargs", "wrappers", "action_mask") if key in origin
    }
    if spaces.actions.choices and spaces.mask is None:  # It was recorded with none.
        settings["action_mask"] = "none"
    foreign, bypassed = origin.get("foreign_wrappers", []), origin.get("bypassed", [])
    return Dataset(name, spaces, episodes, origin["env"], settings, foreign, bypassed)


def locate(name: str, folders: Sequence[str] = ()) -> Path:
    """A relative path may also start from one of `folders`."""
    given = Path(name).expanduser()
    for folder in (given, *(base / given for base in map(Path, folders)), _minari_home() / name):
        if (folder / "data/metadata.json").is_file():
            return folder.resolve()
    raise InputError(f"'{name}' is neither a Minari dataset's folder nor the id of a local one.")


def _changed_arguments(task: Task) -> dict[str, Any]:
    """What a curriculum has set and the environment takes too, so that a clone gets that task."""
    changed = {name.removeprefix("_"): value for name, value in task.changed_attributes.items()}
    plain = {name: x for name, x in changed.items() if isinstance(x, int | float | str | None)}
    return {name: value for name, value in plain.items() if task.takes(name)}


def _minari_home() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()


def _minari_id(path: Path) -> str:
    """Of the form `name-v0`. Among Minari's own datasets the path is the id, and must be valid."""
    name = re.sub(r"[^\w-]+", "-", path.name)
    name = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
    if not path.is_relative_to(_minari_home()):
        return name
    if name != path.name:
        raise InputError(
            f"With a folder named '{path.name}' among its datasets, Minari could list none. "
            f"Give --out {path.with_name(name)}."
        )
    return path.relative_to(_minari_home()).as_posix()


def _origin_of_another_tool(metadata: dict[str, Any]) -> dict[str, Any]:
    """As Minari's `recover_environment` would build it, but with no import that the file names."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    kwargs = {key: value for key, value in spec.get("kwargs", {}).items() if key != "render_mode"}
    if limit := spec.get("max_episode_steps"):
        kwargs["max_episode_steps"] = limit
    wrappers, foreign = [], []
    for wrapper in spec.get("additional_wrappers", []):
        path, options = wrapper["entry_point"], wrapper["kwargs"]
        name = path.rpartition(":")[2]
        is_gymnasiums = path.startswith("gymnasium.") and name in gymnasium.wrappers.__all__
        if is_gymnasiums and options is not None:
            wrappers.append({name: options})
        else:
            foreign.append(path)
    env = spec.get("id")
    return {
        "format": FORMAT,
        "env": None if env and ":" in env else env,
        "env_kwargs": kwargs,
        "wrappers": wrappers,
        "foreign_wrappers": foreign,
    }


def _buffer(episode: Episode, spaces: Spaces) -> Any:
    assert episode.log_prob is not None
    is_last = np.arange(len(episode.reward)) == len(episode.reward) - 1
    infos = {
        "unclipped_action": spaces.actions.to_env_units(episode.action),
        "log_prob": episode.log_prob.astype(np.float64) - spaces.actions.log_scale,
    }
    return _minari().data_collector.EpisodeBuffer(
        observations=stack(spaces.observation, episode.observation),
        actions=stack(spaces.action, list(spaces.actions.decode(episode.action))),
        rewards=episode.reward,
        terminations=is_last & episode.terminated,
        truncations=is_last & (not episode.terminated),
        infos={key: np.insert(rows, 0, 0, axis=0) for key, rows in infos.items()},
    )


def _episode(stored: Any, spaces: Spaces, name: str) -> Episode:
    steps, infos = len(stored.rewards), stored.infos or {}
    action = infos.get("unclipped_action", spaces.actions.flatten(stored.actions))[-steps:]
    observations = unstack(spaces.observation, stored.observations)
    encoded = np.array([spaces.observations.encode(each) for each in observations])
    arrays = {"observations": encoded[:-1], "actions": action, "rewards": stored.rewards}
    if "log_prob" in infos:
        arrays["log_prob"] = np.ravel(infos["log_prob"][-steps:])
    for field, values in arrays.items():
        if len(values) != steps or not np.isfinite(values).all():
            raise InputError(f"Episode {stored.id} of {name} has missing or infinite {field}.")
    return Episode(
        observation=observations,
        action=np.reshape(action, (steps, spaces.actions.size)),
        log_prob=arrays.get("log_prob"),
        reward=stored.rewards,
        terminated=bool(stored.terminations[-1]),
    )


def _minari() -> ModuleType:
    require_extra("data", "minari", "h5py")
    return importlib.import_module("minari")
