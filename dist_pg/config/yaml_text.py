"""YAML 1.2 in and out: one reader for config files, presets and `--set` values."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from dist_pg.errors import InputError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000
# For text that does not parse: what it may hold, and what to say of that.
_HINTS = (
    (rb"(?m)^```", "leave out Markdown's ``` lines"),
    (rb"(^|\s)/[/*]", "a comment starts with #, and not with // or /*"),
    (b"\xc2\xa0", "the text has a no-break space, which YAML does not take for a space"),
)


# Whether the value under this dotted path is text, whatever it looks like.
IsText = Callable[[str], bool]


@dataclass(frozen=True)
class _Scalar:
    """A number or a truth value, until its place shows whether it is meant as one."""

    typed: str
    value: Any = field(compare=False)

    def __str__(self) -> str:
        return self.typed


class _Constructor(SafeConstructor):
    """Leaves dates as text, so that every value can be stored as JSON."""

    def construct_undecided(self, node: Any) -> _Scalar:
        return _Scalar(node.value, SafeConstructor.yaml_constructors[node.tag](self, node))


for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)
for _tag in ("int", "float", "bool"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_undecided)


class _Representer(SafeRepresenter):
    """Writes subclasses of `str` as text too."""


_Representer.add_multi_representer(str, lambda writer, text: writer.represent_str(str(text)))


def read(path: Path, is_text: IsText = lambda _: False) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(content, source=str(path), is_text=is_text)


def parse(text: bytes | str, *, source: str, is_text: IsText = lambda _: False) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 1024} KiB.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    try:
        document = yaml.load(text)
    except MaxDepthExceededError:
        raise _too_deep(source) from None
    except MarkedYAMLError as error:
        problem = f"{error.problem}"[:200]
        if "'\\t'" in problem:
            problem = "found a tab, and YAML takes only spaces there"
        else:
            raw = text.encode() if isinstance(text, str) else text
            problem += next((f"; {hint}" for sign, hint in _HINTS if re.search(sign, raw)), "")
        raise InputError(f"{source}, line {error.problem_mark.line + 1}: {problem}.") from None
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        problem = " ".join(str(error).split())[:200]
        raise InputError(f"{source} is not YAML in UTF-8 or UTF-16: {problem}.") from None
    _check_expansion(document, source)
    return _decided(document, "", is_text)


def dump(document: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()


def _decided(node: Any, path: str, is_text: IsText) -> Any:
    if isinstance(node, _Scalar):
        return node.typed if is_text(path) else node.value
    if isinstance(node, list | tuple):
        return [_decided(item, path, is_text) for item in node]
    if not isinstance(node, dict):
        return node
    decided = {}
    for key, item in node.items():
        below = f"{path}.{key}" if path else str(key)
        name = _decided(key, path, is_text) if isinstance(key, _Scalar) else key
        if name in decided:
            raise InputError(f"The setting '{below[:80]}' is given twice.")
        decided[name] = _decided(item, below, is_text)
    return decided


def _check_expansion(document: Any, source: str) -> None:
    """Aliases let a small file stand for a huge or an endless document."""
    pending, count = [(document, 1)], 0
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(source)
        if isinstance(node, dict | list | tuple):
            count += len(node)
            if count > MAX_VALUES:
                raise InputError(f"{source} expands past the limit of {MAX_VALUES:,} values.")
            children = node.values() if isinstance(node, dict) else node
            pending.extend((child, depth + 1) for child in children)


def _too_deep(source: str) -> InputError:
    return InputError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels.")
