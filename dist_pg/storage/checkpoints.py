"""Checkpoints: one safetensors file each, with the rest as JSON in its header. No pickle."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from dist_pg.config import AgentsConfig, Config, restored
from dist_pg.errors import InputError
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.experience.snapshot import Weights
from dist_pg.learning.interface import LearnerState, under
from dist_pg.learning.league import League
from dist_pg.migration import stored_checkpoint
from dist_pg.policies.networks import ActorCritic
from dist_pg.policies.player import Borrowed, Cast, Player
from dist_pg.progress.meter import Totals
from dist_pg.spaces import Outline, Spaces, require_same_policies
from dist_pg.storage import other_actors, plain_data
from dist_pg.storage.files import write_atomically
from dist_pg.storage.run_folder import RunFolder

FORMAT = 3
# safetensors refuses a header of over 100 MB, so the callbacks' data goes into a tensor if large.
_MOST_BYTES_IN_HEADER = 1_000_000
_CALLBACK_DATA = "callback_data"

log = logging.getLogger(__name__)


class _Damaged(Exception):
    pass


@dataclass(frozen=True)
class CallbackData:
    """What a run's callbacks have done to it. The user's values are encoded by `plain_data`."""

    state: Any = field(default_factory=lambda: plain_data.encode({}, "run.state"))
    env_attributes: dict[str, Any] = field(default_factory=dict)
    settings_before: dict[str, Any] = field(default_factory=dict)  # those that they changed
    has_stopped: bool = False  # before its steps were done; `stop_at_return` counts too
    # Newest first: what `env_attributes` were when the environments last got along with them.
    earlier_attributes: list[dict[str, Any]] = field(default_factory=list)
    # What they were at the last `episode/return`, while the present ones have none yet.
    attributes_at_last_return: dict[str, Any] | None = None
    fingerprints: list[str] = field(default_factory=list)  # of those that have no import path

    @property
    def measured_attributes(self) -> dict[str, Any]:
        """Those of the task that the last `episode/return` is of."""
        at_last_return = self.attributes_at_last_return
        return self.env_attributes if at_last_return is None else at_last_return

    def policies(self) -> Iterator[dict[str, Any]]:
        """The settings of each that is stored in any of this."""
        attributes = self.env_attributes, *self.earlier_attributes
        return plain_data.policies_in([self.state, *(list(each.values()) for each in attributes)])

    def attributes_besides(self, env_kwargs: Iterable[str]) -> dict[str, Any]:
        return without_arguments(self.env_attributes, env_kwargs)


def without_arguments(attributes: dict[str, Any], env_kwargs: Iterable[str]) -> dict[str, Any]:
    """An argument that the user gives wins over what a callback has set under its name."""
    given = {spelling for name in env_kwargs for spelling in (name, f"_{name}")}
    return {name: value for name, value in attributes.items() if name not in given}


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    spaces: Spaces  # with several policies, those of one of them
    state: LearnerState
    totals: Totals
    callback_data: CallbackData = field(default_factory=CallbackData)
    # Each resume that changed how the run learns: its `step`, and those settings `before` it.
    resumes: list[dict[str, Any]] = field(default_factory=list)
    migration_notice: str | None = None  # on the settings that it had and that are gone
    earlier_settings: dict[str, Any] | None = None  # as an earlier release stored them
    named_policies: dict[str, Spaces] = field(default_factory=dict)  # as in a `Task`
    borrowed: Borrowed = field(default_factory=Borrowed)
    league: League | None = None

    @property
    def policies(self) -> dict[str, Spaces]:
        return self.named_policies or {MAIN_POLICY: self.spaces}

    @property
    def learning(self) -> list[str]:
        return [name for name in self.policies if name not in self.config.agents.frozen]

    def only(self, policy: str | None) -> "Checkpoint":
        """As if it had trained just this policy. With one, its name can be left out."""
        learning = self.learning
        if policy not in learning and (policy or learning[1:]):
            known = f"This run has trained {', '.join(learning)}" if self.named_policies else ""
            raise InputError(
                f"{known}. Name one with --policy, or policy=."
                if known
                else f"This run has one policy, which has no name, and so none called '{policy}'."
            )
        tensors = under(f"{(name := policy or learning[0])}/", self.state.tensors)
        state = replace(self.state, tensors={f"{MAIN_POLICY}/{x}": tensors[x] for x in tensors})
        return replace(
            self,
            config=self.config.model_copy(update={"agents": AgentsConfig()}),
            spaces=self.policies[name],
            state=state,
            named_policies={},
            borrowed=Borrowed(),
            league=None,
        )

    def namesake_of(self, policy: str, run: str) -> str:
        """Which of its policies stands for one of another run's. `run` names it, for an error."""
        if policy not in self.learning and self.learning[1:]:
            raise InputError(f"{run} has trained {', '.join(self.learning)}, and no '{policy}'.")
        return policy if policy in self.learning else self.learning[0]

    def require_same_spaces(self, policies: dict[str, Spaces], env: str) -> None:
        require_same_policies(self.policies, policies, ours="the run", theirs=env)

    def config_for(self, task: Outline | None) -> Config:
        """Some of an earlier release's choices show as such only beside the environment."""
        if not (task and self.earlier_settings):
            return self.config
        outline = task._replace(spaces=self.spaces)
        return restored(stored_checkpoint.upgraded_settings(self.earlier_settings, outline)[0])

    @property
    def config_before_callbacks(self) -> Config:
        return self.config.changed(**self.callback_data.settings_before)

    def networks(self, policy: str = MAIN_POLICY) -> ActorCritic:
        networks = ActorCritic(self.policies[policy], self.config.policy, seed=0)
        networks.load_state_dict(self.state.part("networks", policy))
        return networks

    def actor_weights(self, policy: str = MAIN_POLICY) -> Weights:
        tensors = self.state.part("networks.actor", policy)
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def player(self, policy: str = MAIN_POLICY) -> Player:
        return Player(self.actor_weights(policy), self.policies[policy], self.config.policy)

    def cast(self) -> Cast:
        frozen = self.borrowed.frozen_cast(self.policies, tuple(self.config.agents.frozen))
        return {**{name: self.player(name) for name in self.learning}, **frozen}


def write(checkpoint: Checkpoint, path: Path) -> None:
    tensors, callback_data = dict(checkpoint.state.tensors), vars(checkpoint.callback_data)
    if is_large := len(text := json.dumps(callback_data)) > _MOST_BYTES_IN_HEADER:
        as_bytes = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
        tensors = tensors | {_CALLBACK_DATA: as_bytes}
    state = json.dumps(
        {
            "config": checkpoint.config.stored(),
            "spaces": checkpoint.spaces.to_json(),
            "env_steps": checkpoint.state.env_steps,
            "version": checkpoint.state.version,
            "totals": asdict(checkpoint.totals),
            "callback_data": None if is_large else callback_data,
            "resumes": checkpoint.resumes,
            "named_policies": {x: each.to_json() for x, each in checkpoint.named_policies.items()},
            "borrowed": other_actors.store_borrowed(checkpoint.borrowed, tensors),
            "league": other_actors.store_league(checkpoint.league, tensors),
        }
    )
    header = {
        "format": str(FORMAT),
        "state": state,
        "sha256": _digest(state, tensors),
    }
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, safetensors.torch.save(tensors, header))


def save(checkpoint: Checkpoint, folder: RunFolder) -> None:
    """Write it, and delete all but the newest `run.keep_checkpoints` up to it."""
    path = folder.checkpoints / f"step-{checkpoint.state.env_steps:015d}.safetensors"
    write(checkpoint, path)
    folder.last_saved = path
    # Later ones can only be damaged ones that a resume passed over; they do not count as kept.
    up_to_this = [other for other in newest_first(folder) if other <= path]
    for old in up_to_this[checkpoint.config.run.keep_checkpoints :]:
        old.unlink()


def newest_first(folder: RunFolder) -> list[Path]:
    return sorted(folder.checkpoints.glob("step-*.safetensors"), reverse=True)


def read_newest(folder: RunFolder) -> Checkpoint:
    """The newest one that is whole."""
    damaged = []
    for path in newest_first(folder):
        try:
            checkpoint = _read(path)
        except _Damaged:
            damaged.append(path.name)
            continue
        if damaged:
            log.warning("%s is damaged; using %s.", ", ".join(damaged), path.name)
        return checkpoint
    if damaged:
        raise InputError(f"Every checkpoint in {folder.path} is damaged: {', '.join(damaged[:3])}.")
    folder.require_checkpoint()
    raise InputError(f"{folder.path} holds no checkpoint.")


def read_best(folder: RunFolder) -> Checkpoint:
    if not folder.best_file.exists():
        raise InputError("This run has no best policy, because no evaluation of it has ended.")
    return read_file(folder.best_file)


def read_file(path: Path) -> Checkpoint:
    try:
        return _read(path)
    except _Damaged:
        raise InputError(f"{path} is damaged.") from None


def _read(path: Path) -> Checkpoint:
    try:
        with safe_open(path, framework="pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        written_format, text, digest = int(header["format"]), header["state"], header["sha256"]
    except (SafetensorError, OSError, KeyError, ValueError) as error:
        raise _Damaged from error
    if written_format > FORMAT:
        raise InputError(f"{path} was written by a newer dist_pg; upgrade dist_pg.")
    if digest != _digest(text, tensors):
        raise _Damaged
    state, earlier_settings, notice = json.loads(text), None, None
    if _CALLBACK_DATA in tensors:
        state["callback_data"] = json.loads(tensors.pop(_CALLBACK_DATA).numpy().tobytes())
    if written_format < FORMAT:
        earlier_settings = state["config"]
        state, tensors, notice = stored_checkpoint.upgraded(state, tensors)
    borrowed = other_actors.take_borrowed(state.get("borrowed", {}), tensors)
    league = other_actors.take_league(state.get("league"), tensors)
    named = {x: Spaces.from_json(each) for x, each in state.get("named_policies", {}).items()}
    return Checkpoint(
        config=restored(state["config"]),
        spaces=Spaces.from_json(state["spaces"]),
        state=LearnerState(state["env_steps"], state["version"], tensors),
        totals=Totals(**state["totals"]),
        callback_data=CallbackData(**state["callback_data"]),
        resumes=state.get("resumes", []),
        migration_notice=notice,
        earlier_settings=earlier_settings,
        named_policies=named,
        borrowed=borrowed,
        league=league,
    )


def _digest(state: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()
