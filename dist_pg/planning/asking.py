"""What the user asked for: a target, which may be a config file, and settings on top of it."""

import logging
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dist_pg.config import Config, yaml_text
from dist_pg.config.characters import made_whole
from dist_pg.config.layers import Settings, merge, nested
from dist_pg.config.settings import CHOSEN
from dist_pg.errors import InputError
from dist_pg.migration import stored_settings
from dist_pg.spaces import Outline

# What a `--set` value must be to count as YAML, where text is expected.
_YAML_FORM = re.compile(r"""["'\[{].*|null|Null|NULL|~|""", re.DOTALL)
_COMMENT = re.compile(r"(^|\s)#")

log = logging.getLogger(__name__)


def asked_for(
    target: str, overrides: Mapping[str, Any], task: Outline | None = None, *, quietly: bool = False
) -> Settings:
    """Nested, in today's version. Only with the `task` can an earlier run's config file be told
    into what its user gave and what its release derived."""
    path = config_file(target)
    asked: Settings = {}
    for layer in (_read_config(path) if path else {"env": target}, nested(overrides)):
        settings, notice = stored_settings.upgraded(made_whole(layer), task)
        if notice and not quietly:
            log.warning("%s", notice)
        asked = merge(asked, settings)
    return {name: value for name, value in asked.items() if name != CHOSEN}


def config_file(target: str) -> Path | None:
    path = Path(target)
    return path if path.suffix.lower() in (".yaml", ".yml", ".json") else None


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """`KEY=VALUE` strings; each value is read as it would be in a config file."""
    settings: Settings = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set takes KEY=VALUE, got '{assignment[:80]}'.")
        if key in settings:
            raise InputError(f"The setting '{key}' is given twice.")
        settings[key] = _value(key, text)
    return made_whole(settings)


def _value(key: str, text: str) -> Any:
    """A command line has no comments, and text needs no quotes on it."""
    if (Config.is_text(key) or _COMMENT.search(text)) and not _YAML_FORM.fullmatch(text):
        return text
    return yaml_text.parse(
        text, source=f"--set {key}", is_text=lambda path: Config.is_text(f"{key}.{path}")
    )


def _read_config(path: Path) -> Settings:
    document = yaml_text.read(path, Config.is_text)
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold settings, starting with a line like 'env: Ant-v5'.")
    return nested(document)
