"""One sentence for a setting that pydantic has refused."""

import json
import re
from collections.abc import Mapping
from typing import Any

from dist_pg.config import other_trainers
from dist_pg.config.fields import Group
from dist_pg.config.value_types import NotAChoice
from dist_pg.errors import suggest


def explain(error: Mapping[str, Any], root: type[Group]) -> str:
    # For a union, pydantic ends the path with the member's type.
    name = ".".join(str(part) for part in error["loc"] if "[" not in str(part))[:80]
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] in ("extra_forbidden", "invalid_key"):
        return f"Unknown setting '{name}'.{nearest_setting(name, root)}"
    if error["type"] == "missing":
        return f"The setting '{name}' is missing."
    if name == "version":
        return f"Config version {error['input']} is unknown to this dist_pg; upgrade dist_pg."
    if name == "cluster.env_vars":  # without the input, which may be a secret
        return f"{name} {problem}."
    cause = error.get("ctx", {}).get("error")
    hint = cause.hint if isinstance(cause, NotAChoice) else ""
    if error["type"] == "model_type":
        problem = "should be a group of settings"
    if name == "policy" and str(error["input"]).endswith("Policy"):  # as in "MlpPolicy"
        hint = " The kind of network follows from the spaces, so leave that out."
    if error["type"] == "literal_error":
        hint = suggest(str(error["input"]), re.findall("'(.*?)'", error["ctx"]["expected"]))
    return f"{name} {problem}, got {json.dumps(error['input'], default=str)[:80]}.{hint}"


def nearest_setting(name: str, root: type[Group]) -> str:
    known = [*root.settings(), *root.model_fields]
    leaf = name.rpartition(".")[2]
    misplaced = [full for full in known if full.rpartition(".")[2] == leaf]
    if misplaced:
        return f" Did you mean '{misplaced[0]}'?"
    return other_trainers.answer_to(leaf) or suggest(name, known)
