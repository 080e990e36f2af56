"""The types of settings, which take numbers and text as people type them."""

import json
import os
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PlainValidator

from dist_pg.errors import suggest
from dist_pg.process import user_code

_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmg]?)", re.IGNORECASE)
_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


class NotAChoice(ValueError):
    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.hint = hint


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _count(value: Any) -> Any:
    if isinstance(value, str) and (match := _COUNT.fullmatch(value.strip())):
        return Decimal(match[1].replace("_", "")) * _SUFFIXES[match[2].lower()]
    if isinstance(value, str) and "," in value:
        raise ValueError("should be written without commas, as in 1500000, 1.5e6 or 1.5M")
    return _number(value)


def _text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


def _plain(value: Any) -> Any:
    """Tuples and NumPy's values as they will read back from a stored config."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _name(value: Any) -> Any:
    return user_code.name_of(value) if callable(value) else value


def _run_name(value: Any) -> Any:
    """From Python it may be a path, or what `train` gave back."""
    return os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "run_dir", value)


def _callback_name(value: Any) -> str:
    if callable(value):
        return user_code.DriverFunction(value)
    if not (isinstance(value, str) and ":" in value):
        raise ValueError("should be a function, or one named as module:function")
    return value


def one_of_or_code(names: Iterable[str]) -> AfterValidator:
    """For a `Code` setting that also has choices of its own."""

    def check(name: str) -> str:
        if name not in names and ":" not in name:
            advice = f"should be one of {', '.join(names)}, or your own as module:function"
            raise NotAChoice(advice, suggest(name, names))
        return name

    return AfterValidator(check)


Count = Annotated[int, BeforeValidator(_count)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(_text)]
RunName = Annotated[str, BeforeValidator(_run_name)]
Cap = Annotated[float, BeforeValidator(_number)]  # may be infinite
Arguments = Annotated[dict[str, JsonValue], BeforeValidator(_plain)]
# `module:attribute`, or from Python the class or the function itself.
Code = Annotated[str, BeforeValidator(_name), AfterValidator(user_code.name_of)]
CallbackName = Annotated[str, PlainValidator(_callback_name)]
