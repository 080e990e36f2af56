"""Secrets in settings. Only a reference, `${env:NAME}`, is ever stored, sent to MLflow or shown."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from dist_pg.errors import InputError

_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
# By a name's last word, so that `token_file` and `tokenizer` are none.
_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|secret|token|credentials?|authorization|connection.?string"
    r"|(api|access|secret|private|licen[cs]e|auth|account).?key)$",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*:[^/\s]+@")
_SHORTEST = 6  # A game's `token: X` is no secret, and hiding it would garble every message.

_in_use: dict[str, str] = {}  # the values that references have had in this process


def named_in(settings: Any) -> list[str]:
    """The variables that these refer to."""
    return [name for _, text in _texts(settings, "") for name in _REFERENCE.findall(text)]


def filled_in(value: Any) -> Any:
    """A copy of plain data, with each reference replaced by its variable's value."""
    if isinstance(value, dict):
        return {key: filled_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return [filled_in(item) for item in value]
    return _REFERENCE.sub(lambda found: read(found[1]), value) if isinstance(value, str) else value


def read(name: str) -> str:
    if name not in os.environ:
        raise InputError(f"The settings refer to the variable {name}, which is not set.")
    _in_use[name] = os.environ[name]
    return _in_use[name]


def hidden(text: str) -> str:
    """With references back in place of their values, which an environment's error may quote."""
    for name, value in sorted(_in_use.items(), key=lambda item: -len(item[1])):
        if len(value) >= _SHORTEST:
            for form in (value, json.dumps(value)[1:-1], repr(value)[1:-1]):
                text = text.replace(form, f"${{env:{name}}}")
    return text


def refuse_written_out(arguments: Any, setting: str) -> None:
    for path, text in _texts(arguments, setting):
        plain, key = _REFERENCE.sub("", text), path.rpartition(".")[2]
        is_long = len(text) >= _SHORTEST or (text and "pass" in key.lower())
        if _PASSWORD_IN_URL.search(plain) or (
            _SECRET_NAME.search(key) and is_long and plain == text
        ):
            variable = re.sub(r"\W", "_", key).upper()
            raise InputError(
                f"{path} looks like a secret, and would be stored with the run and in MLflow. Put "
                f"it in an environment variable, and give '${{env:{variable}}}' in its place."
            )


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, path)
