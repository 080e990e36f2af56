"""An environment's spaces as the networks see them: flat vectors."""

import functools
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from gymnasium.spaces import Dict, Space

from dist_pg.errors import InputError, suggest
from dist_pg.spaces import as_json
from dist_pg.spaces.actions import Actions
from dist_pg.spaces.guesses import Guesses
from dist_pg.spaces.leaves import Leaf, leaves_of
from dist_pg.spaces.observations import Observations, is_dense
from dist_pg.spaces.rows import Rows

MASK_KEY = "action_mask"


@dataclass
class Spaces:
    observation: Space
    action: Space
    critic_only: tuple[str, ...] = field(default=(), compare=False)  # These features come last.
    guesses: Guesses = field(default_factory=Guesses, compare=False)
    observations: Observations = field(init=False, compare=False, repr=False)
    rows: Rows = field(init=False, compare=False, repr=False)
    actions: Actions = field(init=False, compare=False, repr=False)
    mask: slice | None = field(init=False, compare=False, repr=False)  # of the features

    def __post_init__(self) -> None:
        leaves = self._with_images_marked(leaves_of(self.observation, "observation"))
        if self.critic_only:
            self._check_critic_only(leaves)
        self.observations = Observations(sorted(leaves, key=self._is_critic_only))
        self.rows, self.actions = Rows(self.observations), Actions(self.action, self.guesses)
        if not self.features:
            raise InputError(f"The observation space {self.observation} is empty.")
        self.mask, values = None, sum(self.actions.choices)
        for leaf, columns in zip(self.observations.leaves, self.observations.columns, strict=True):
            if leaf.path == (MASK_KEY,) and values:
                # Of stacked masks, the last is today's.
                is_stacked = len(leaf.shape) == 2 and leaf.shape[1] == values
                if not (is_dense(leaf) and (leaf.size == values or is_stacked)):
                    raise InputError(
                        f"{leaf.name} is {brief(leaf.space)}, but it should be a Box or a "
                        f"MultiBinary with one entry for each of the action's {values} values."
                    )
                self.mask = slice(columns.stop - values, columns.stop)

    @property
    def features(self) -> int:
        return self.observations.features

    @functools.cached_property
    def of_actor(self) -> "Spaces":
        """Without what only the critic reads. Its features are the first of all the features."""
        if not self.critic_only:
            return self
        assert isinstance(self.observation, Dict)
        parts = [pair for pair in self.observation.items() if pair[0] not in self.critic_only]
        return Spaces(Dict(parts), self.action, guesses=self.guesses)

    @property
    def has_images(self) -> bool:
        return any(leaf.image_axis is not None for leaf in self.observations.leaves)

    def require_same(self, other: "Spaces", *, ours: str, theirs: str) -> None:
        for role in ("observation", "action"):
            expected, found = getattr(self, role), getattr(other, role)
            if expected != found:
                raise InputError(
                    f"The {role} space of {theirs} is {brief(found)}, "
                    f"but that of {ours} is {brief(expected)}."
                )

    def to_json(self) -> dict[str, Any]:
        spaces = {role: as_json.to_json(getattr(self, role)) for role in ("observation", "action")}
        return spaces | {"critic_only": list(self.critic_only), "guesses": asdict(self.guesses)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spaces":
        observation, action = (as_json.from_json(data[role]) for role in ("observation", "action"))
        return cls(observation, action, tuple(data["critic_only"]), Guesses(**data["guesses"]))

    def _with_images_marked(self, leaves: list[Leaf]) -> list[Leaf]:
        alike = [leaf.name for leaf in leaves if leaf.image_axis is not None]
        named = self.guesses.images
        images = named if isinstance(named, list) else alike if named == "auto" else []
        for name in set(images) - set(alike):
            raise InputError(
                f"policy.images names {name}, but the parts that can be images are: "
                f"{', '.join(alike) or 'none'}."
            )
        return [replace(leaf, may_be_image=leaf.name in images) for leaf in leaves]

    def _is_critic_only(self, leaf: Leaf) -> bool:
        return bool(leaf.path) and leaf.path[0] in self.critic_only

    def _check_critic_only(self, leaves: list[Leaf]) -> None:
        if not isinstance(self.observation, Dict):
            raise InputError(
                "policy.critic_only names keys of a Dict observation, "
                f"and this one is {brief(self.observation)}."
            )
        keys = list(self.observation.spaces)
        for key in self.critic_only:
            if key not in keys:
                hint = suggest(key, map(str, keys)) or f" It has {', '.join(map(repr, keys))}."
                raise InputError(f"policy.critic_only: the observation has no key '{key}'.{hint}")
        if MASK_KEY in self.critic_only:
            raise InputError(f"policy.critic_only cannot name {MASK_KEY}: the actor obeys it.")
        if all(map(self._is_critic_only, leaves)):
            raise InputError("policy.critic_only leaves the actor nothing to see.")
        for leaf in filter(self._is_critic_only, leaves):
            if leaf.image_axis is not None:
                raise InputError(
                    f"policy.critic_only takes no images, and {leaf.name} is taken for one. "
                    "If it is not, set policy.images: none."
                )


class Outline(NamedTuple):
    """All that a run's choices depend on, of its task."""

    spaces: Spaces
    agents: int = 1
    longest_episode: int | None = None
    is_zero_sum: bool = False
    hides_nothing: bool = False
    has_mirror: bool = False
    all_have_images: bool = True  # where there are several policies


def require_same_policies(
    expected: dict[str, Spaces], found: dict[str, Spaces], *, ours: str, theirs: str
) -> None:
    if expected.keys() != found.keys():
        raise InputError(
            f"The policies of {theirs} are {', '.join(found)}, but those of {ours} are "
            f"{', '.join(expected)}."
        )
    for name, spaces in expected.items():
        spaces.require_same(found[name], ours=ours, theirs=theirs)


def brief(space: Space) -> str:
    return " ".join(str(space).split())[:120]
