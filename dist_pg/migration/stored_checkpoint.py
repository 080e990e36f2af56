"""Checkpoints of formats 1 and 2, with the policies that callbacks stored in them."""

import base64
import re
from typing import Any

import safetensors.torch
import torch
from gymnasium.spaces import Box
from torch import Tensor

from dist_pg.config import PolicyConfig
from dist_pg.config.layers import Settings
from dist_pg.config.settings import CHOSEN
from dist_pg.experience.batch import MAIN_POLICY
from dist_pg.learning.exploration import SEARCH_IS_OVER
from dist_pg.migration import stored_settings
from dist_pg.policies.value_level import ValueLevel
from dist_pg.spaces import Outline, Spaces, as_json
from dist_pg.spaces.leaves import leaves_of

_GUESSES_OF_FORMAT_1 = {"widest_action_range": 1e6, "action_scale": 1.0, "images": "bounded"}
_UPDATES_TO_END_A_SEARCH = 20

Tensors = dict[str, Tensor]


def upgraded(header: Settings, tensors: Tensors) -> tuple[Settings, Tensors, str | None]:
    """The header's JSON and the tensors in format 3, and a sentence on the dropped settings."""
    before, spaces = header["config"], _spaces(header["spaces"])
    settings, notice = upgraded_settings(before, Outline(spaces))
    if before["policy"].get("images", "bounded") == "bounded":
        _start_images_from_their_bounds(spaces, tensors)
    if before["learner"].get("soap_layers", "mlp") == "mlp":
        tensors = _with_axes_counted_from_the_end(tensors)
    renamed = {
        re.sub(r"^agent\.", "networks.", re.sub(r"^adam\.", "optimizer.", name)): tensor
        for name, tensor in tensors.items()
    }
    renamed |= _no_level("networks.")
    if (
        renamed.pop("search.informative_updates", _UPDATES_TO_END_A_SEARCH)
        >= _UPDATES_TO_END_A_SEARCH
    ):
        renamed["exploration.need"] = torch.tensor(SEARCH_IS_OVER, dtype=torch.float64)
    changes = {
        "config": settings,
        "spaces": spaces.to_json(),
        "callback_data": _with_todays_policies(header.get("callback_data", {})),
    }
    return header | changes, {f"{MAIN_POLICY}/{name}": renamed[name] for name in renamed}, notice


def upgraded_settings(before: Settings, task: Outline) -> tuple[Settings, str | None]:
    """`task` has the checkpoint's own spaces, which know what was taken for an image."""
    settings, notice = stored_settings.upgraded(before, task)
    settings["policy"]["images"] = task.spaces.guesses.images
    is_unmasked = task.spaces.actions.choices and task.spaces.mask is None
    if is_unmasked:  # It may have one in its info or behind a wrapper, which was passed over.
        settings[CHOSEN]["action_mask"] = "none"
    return settings, notice


def _no_level(prefix: str) -> Tensors:
    """The critic's network gave the whole value."""
    return dict(ValueLevel().state_dict(prefix=f"{prefix}critic.level."))


def _spaces(stored: Settings) -> Spaces:
    """Under `images: bounded` only a Box with finite bounds was an image. Now they are named."""
    guesses = stored.get("guesses", _GUESSES_OF_FORMAT_1)
    if guesses["images"] == "bounded":
        leaves = leaves_of(as_json.from_json(stored["observation"]), "observation")
        alike = {leaf.name: leaf.space for leaf in leaves if leaf.image_axis is not None}
        images = [name for name, box in alike.items() if isinstance(box, Box) and box.is_bounded()]
        guesses = guesses | {"images": "auto" if len(images) == len(alike) else images or "none"}
    return Spaces.from_json({"critic_only": []} | stored | {"guesses": guesses})


def _start_images_from_their_bounds(spaces: Spaces, tensors: Tensors) -> None:
    """Their bounds scaled them, and now their moments do, so these must start at the same."""
    mean, variance, shift, scale = (
        tensors[f"agent.actor.normalizer.{name}"] for name in ("mean", "variance", "shift", "scale")
    )
    observations = spaces.of_actor.observations
    for leaf, columns in zip(observations.leaves, observations.columns, strict=True):
        if leaf.image_axis is not None:
            mean[columns], variance[columns] = shift[columns], scale[columns].square()


def _with_axes_counted_from_the_end(tensors: Tensors) -> Tensors:
    """SOAP numbered only the MLP's matrices, which come after those of an encoder and a GRU."""

    def renumbered(key: re.Match[str]) -> str:
        matrices = sum(name.startswith(f"agent.{key[2]}.mlp.weight.") for name in tensors)
        return f"{key[1]}{int(key[3]) - matrices}"

    pattern = re.compile(r"^(adam\.(\w+)\.(?:axes|moments)\.\d\.)(\d+)$")
    return {pattern.sub(renumbered, name): tensor for name, tensor in tensors.items()}


def _with_todays_policies(encoded: Any) -> Any:
    """`encoded` is as `storage/plain_data.py` writes it."""
    if isinstance(encoded, list):
        return [_with_todays_policies(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if encoded.keys() != {"policy", "spaces", "weights"} or not isinstance(encoded["weights"], str):
        return {key: _with_todays_policies(item) for key, item in encoded.items()}
    spaces, settings = _spaces(encoded["spaces"]), encoded["policy"]
    kept = {
        name: settings[name] for name in settings if f"policy.{name}" not in stored_settings.REMOVED
    }
    facts = {"images": spaces.guesses.images, "critic_sees_time": False}
    weights = safetensors.torch.load(base64.b64decode(encoded["weights"])) | _no_level("")
    return encoded | {
        "weights": base64.b64encode(safetensors.torch.save(weights)).decode(),
        "policy": PolicyConfig().model_dump() | kept | facts,
        "spaces": spaces.to_json(),
    }
