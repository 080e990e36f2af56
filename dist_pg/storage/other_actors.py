"""The actors in a checkpoint that do not learn: borrowed ones and the league.

Each function that stores gives plain data for the header, and adds its weights to `tensors`.
"""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from dist_pg.config import PolicyConfig
from dist_pg.experience.snapshot import Weights
from dist_pg.learning.league import League, Member
from dist_pg.policies.player import Borrowed, Player
from dist_pg.spaces import Spaces

Tensors = dict[str, Tensor]


def store_borrowed(borrowed: Borrowed, tensors: Tensors) -> dict[str, Any]:
    return {
        role: {
            name: {
                "policy": player.config.model_dump(),
                "spaces": player.spaces.to_json(),
                "weights": _store(player.weights, f"{role}.{name}", tensors),
            }
            for name, player in players.items()
        }
        for role, players in vars(borrowed).items()
    }


def take_borrowed(stored: dict[str, Any], tensors: Tensors) -> Borrowed:
    def player(each: dict[str, Any]) -> Player:
        weights = _take(each["weights"], tensors)
        return Player(weights, Spaces.from_json(each["spaces"]), PolicyConfig(**each["policy"]))

    return Borrowed(
        **{role: {name: player(x) for name, x in each.items()} for role, each in stored.items()}
    )


def store_league(league: League | None, tensors: Tensors) -> dict[str, Any] | None:
    if league is None:
        return None
    members = []
    for number, member in enumerate(league.members):
        places = {
            name: _store(weights, f"league.{number}.{name}", tensors)
            for name, weights in member.policies.items()
        }
        members.append(vars(member) | {"policies": places})
    return vars(league) | {"members": members}


def take_league(stored: dict[str, Any] | None, tensors: Tensors) -> League | None:
    if stored is None:
        return None
    members = []
    for each in stored["members"]:
        policies = {name: _take(place, tensors) for name, place in each["policies"].items()}
        members.append(dataclasses.replace(Member(**each), policies=policies))
    return League(tuple(members), stored["widest_lead"])


def _store(weights: Weights, place: str, tensors: Tensors) -> str:
    """A place has a dot, and so is no policy's name."""
    tensors |= {f"{place}/{name}": torch.tensor(each) for name, each in weights.items()}
    return place


def _take(place: str, tensors: Tensors) -> Weights:
    keys = [key for key in tensors if key.startswith(f"{place}/")]
    return {key.removeprefix(f"{place}/"): tensors.pop(key).numpy() for key in keys}
