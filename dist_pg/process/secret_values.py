"""Secrets in settings. Only a reference, `${env:NAME}`, is ever stored, sent to MLflow or shown."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from dist_pg.errors import InputError

_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
# By a name's last word, so that `token_file` and `tokenizer` are none.
_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|secret|token|credentials?|authorization|connection.?string"
    r"|(api|access|secret|private|licen[cs]e|auth|account).?key)$",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*:[^/\s]+@")
_IN_QUERY = re.compile(r"[?&]([\w-]+)=([^&#\s]*)")
_SHORTEST_BEGINNING = 16  # of a long one, which a message may have cut off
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
            in_urls = quote(os.fsencode(value)), quote_plus(os.fsencode(value))
            forms = value, json.dumps(value)[1:-1], repr(value)[1:-1], *in_urls
            text = _replaced(text, forms, f"${{env:{name}}}")
    return text


def _replaced(text: str, forms: Sequence[str], reference: str) -> str:
    """Each of the `forms` of one value, as far as the text has it."""
    beginning = re.compile("|".join(re.escape(form[:_SHORTEST_BEGINNING]) for form in forms))
    done = ""
    while found := beginning.search(text):
        done, text = done + text[: found.start()] + reference, text[found.start() :]
        text = text[max(_length_in_common(text, form) for form in forms) :]
    return done + text


def _length_in_common(text: str, form: str) -> int:
    return next((n for n, letter in enumerate(form) if text[n : n + 1] != letter), len(form))


def written_out(arguments: Any, setting: str = "") -> Iterator[str]:
    """The dotted paths of the texts that look like secrets, and are no references."""
    for path, text in _texts(arguments, setting):
        named = [(path.rpartition(".")[2], text), *_IN_QUERY.findall(text)]
        has_password = _PASSWORD_IN_URL.search(_REFERENCE.sub("", text))
        if has_password or any(_is_written_out(*each) for each in named):
            yield path


def refuse_written_out(arguments: Any, setting: str) -> None:
    for path in written_out(arguments, setting):
        variable = re.sub(r"\W", "_", path.rpartition(".")[2]).upper()
        raise InputError(
            f"{path} looks like a secret, and would be stored with the run and in MLflow. Put "
            f"it in an environment variable, and give '${{env:{variable}}}' in its place."
        )


def refuse_password_in_packages(packages: Sequence[str]) -> None:
    """pip runs before dist_pg does, and has references of its own."""
    if any(_PASSWORD_IN_URL.search(re.sub(r"\$\{[A-Z0-9_]+\}", "", each)) for each in packages):
        raise InputError(
            "cluster.pip has a URL with a password, which would be stored with the run and in "
            "MLflow. Put it in a variable on the cluster's nodes, and give '${NAME}' in its place."
        )


def _is_written_out(name: str, text: str) -> bool:
    is_long = len(text) >= _SHORTEST or (text and "pass" in name.lower())
    return bool(_SECRET_NAME.search(name) and is_long and not _REFERENCE.search(text))


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, path)
