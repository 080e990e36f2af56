"""As a script it prints `typed.py`, which shows the settings to editors. `make docs` runs it."""

import json
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from dist_pg.config.fields import DERIVED, FIXED, Group
from dist_pg.config.top_level import TopLevel

_HEAD = '''"""The keywords of `train` and `resume`, for editors. `make docs` writes this file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict

Code = str | Callable[..., Any]  # `module:name`, or the class or function itself


class _Result(Protocol):
    @property
    def run_dir(self) -> str: ...


Run = str | PathLike[str] | _Result
'''
_OWN_PARAMETERS = {"version", "callbacks", "stop_at_return"}
# These take more from Python than their declarations show.
_TYPES = {
    **dict.fromkeys(["env", "estimator", "learner.schedule"], "Code"),
    **dict.fromkeys(["policy.network", "learner.extra_loss"], "Code | None"),
    **dict.fromkeys(["init_from", "teacher"], "Run | None"),
    **dict.fromkeys(
        ["env_kwargs", "evaluation.env_kwargs", "policy.network_kwargs"], "Mapping[str, Any]"
    ),
    "steps": "int | float | str",
    "wrappers": "Sequence[Code | Mapping[Any, Mapping[str, Any] | None]]",
    "agents.frozen": "Mapping[str, Run]",
}


def source() -> str:
    groups = {
        name: field.annotation
        for name, field in TopLevel.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Group)
    }
    classes = [
        _typed_dict(f"{name.title()}Settings", [f"{name}.{key}" for key in group.model_fields])
        for name, group in groups.items()
    ]
    top = [name for name in TopLevel.model_fields if name not in _OWN_PARAMETERS]
    # Code that had no import path may be named anew, though it is fixed.
    fixed = set(TopLevel.named_with(FIXED)) - {"env", "wrappers"}
    on_resume = [name for name in top if name not in {*fixed, "steps"}]
    classes.append(_typed_dict("_CommonSettings", on_resume))
    classes.append(_typed_dict("ResumeSettings", ["stop_at_return"], base="_CommonSettings"))
    more = [name for name in top if name in {*fixed, "steps"}]
    classes.append(_typed_dict("TrainSettings", more, base="_CommonSettings"))
    return "\n\n".join([_HEAD, *classes])


def _typed_dict(title: str, names: list[str], base: str = "TypedDict") -> str:
    lines = [f"class {title}({base}, total=False):"]
    for name in names:
        key, declared = name.rpartition(".")[2], TopLevel.settings().get(name)
        if declared is None:
            lines.append(f"    {key}: {key.title()}Settings")
            continue
        kind = _TYPES.get(name) or _spelt(declared.field.annotation)
        if declared.traits & DERIVED and not {"str", "Code"} & set(kind.split(" | ")):
            kind = f'Literal["auto"] | {kind}'
        lines.append(f"    {key}: {kind}")
    return "\n".join(lines) + "\n"


def _spelt(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _spelt(parts[0])
    if origin is Literal:
        return f"Literal{json.dumps(parts)}"
    if origin in (Union, UnionType):
        return " | ".join(sorted(map(_spelt, parts), key=lambda each: each == "None"))
    if origin in (list, dict):
        return f"{'Sequence' if origin is list else 'Mapping'}[{', '.join(map(_spelt, parts))}]"
    return "None" if annotation is NoneType else annotation.__name__


if __name__ == "__main__":
    print(source(), end="")
