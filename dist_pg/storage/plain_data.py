"""The user's plain data as JSON, such that it reads back as it was.

JSON alone would turn a tuple or an array into a list, and a dict's keys into text.
"""

import base64
import json
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import safetensors.torch

from dist_pg.config import PolicyConfig
from dist_pg.errors import InputError, summary
from dist_pg.policies.loaded_policy import Policy
from dist_pg.policies.networks import ActorCritic
from dist_pg.spaces import Spaces

MAX_DEPTH = 32
# A callback that got a plain dict back in place of one of these would fail at each resume.
_DICTS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter, OrderedDict)}
_DEFAULTS: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, str, list, dict)}


def encode(value: Any, name: str, depth: int = 0) -> Any:
    """`name` says where the value is, for an error. The result shares nothing with `value`."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name[:80]} is nested deeper than the limit of {MAX_DEPTH} levels.")

    def part(item: Any, key: Any) -> Any:
        return encode(item, f"{name}[{key!r}]", depth + 1)

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [part(item, index) for index, item in enumerate(value)]
    if isinstance(value, tuple):
        return {"tuple": [part(item, index) for index, item in enumerate(value)]}
    if isinstance(value, dict):
        pairs = [[part(key, key), part(item, key)] for key, item in value.items()]
        return {"dict": pairs} | _kind_of_dict(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": value.ravel().tolist(), "shape": value.shape, "dtype": value.dtype.name}
    if isinstance(value, Policy):
        return _encode_policy(value)
    raise InputError(
        f"{name} is a {type(value).__name__}, which a checkpoint cannot hold. It takes numbers, "
        "text, None, NumPy arrays and policies, in lists, tuples and dicts."
    )


def stored(value: Any, name: str) -> Any:
    """`encode`, once it is proved that the result can be written and read back."""
    try:
        encoded = json.loads(json.dumps(encode(value, name)))
        decode(encoded)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"A checkpoint cannot hold {name}: {summary(error)}") from None
    return encoded


def decode(encoded: Any) -> Any:
    if isinstance(encoded, list):
        return [decode(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "tuple" in encoded:
        return tuple(decode(encoded["tuple"]))
    if "dict" in encoded:
        pairs = dict(decode(encoded["dict"]))
        if "default" in encoded:
            return defaultdict(_DEFAULTS[encoded["default"]], pairs)
        return _DICTS[encoded.get("kind", "dict")](pairs)
    if "policy" in encoded:
        return _decode_policy(encoded)
    return np.array(encoded["array"], encoded["dtype"]).reshape(encoded["shape"])


def decoded_by_name(encoded: Mapping[str, Any]) -> dict[str, Any]:
    return {name: decode(value) for name, value in encoded.items()}


def policies_in(encoded: Any) -> Iterator[dict[str, Any]]:
    """The settings of each, since decoding one builds the network that they name."""
    if isinstance(encoded, dict):
        yield from [encoded["policy"]] if "policy" in encoded else []
        encoded = [encoded.get("tuple"), encoded.get("dict")]
    for item in encoded if isinstance(encoded, list) else []:
        yield from policies_in(item)


def _kind_of_dict(value: dict[Any, Any]) -> dict[str, str]:
    for name, factory in _DEFAULTS.items():
        if isinstance(value, defaultdict) and value.default_factory is factory:
            return {"default": name}
    return {"kind": type(value).__name__} if type(value) in (Counter, OrderedDict) else {}


def _encode_policy(policy: Policy) -> dict[str, Any]:
    networks, spaces = policy._networks, policy._spaces
    weights = base64.b64encode(safetensors.torch.save(networks.state_dict())).decode()
    return {"policy": networks.config.model_dump(), "spaces": spaces.to_json(), "weights": weights}


def _decode_policy(encoded: dict[str, Any]) -> Policy:
    spaces = Spaces.from_json(encoded["spaces"])
    networks = ActorCritic(spaces, PolicyConfig(**encoded["policy"]), seed=0)
    networks.load_state_dict(safetensors.torch.load(base64.b64decode(encoded["weights"])))
    return Policy(networks, spaces)
