"""The settings as text: the rows of `--help` and of the docs' table, and config files.

As a script it prints the table that ends docs/settings.md, for `make docs`.
"""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args, get_origin

from dist_pg.config import yaml_text
from dist_pg.config.fields import AUTO, DERIVED, FIXED, INHERITED, LIVE
from dist_pg.config.settings import CHOSEN, Config

_ABOUT_CHOSEN = """
# What the run chose where a setting is auto. Training this file chooses anew, and reads none of
# these. To hold a value, write it in place of its auto above.
"""
MAIN_SETTINGS = (
    "steps",
    "workers",
    "seed",
    "env_kwargs",
    "gamma",
    "lr",
    "stop_at_return",
    "init_from",
    "sampling.envs",
    "policy.hidden",
    "policy.memory",
    "evaluation.episodes",
)


class Row(NamedTuple):
    name: str
    default: str  # as one would type it
    changes: str  # when it can
    text: str


def rows() -> Iterator[Row]:
    for name, (field, traits) in Config.settings().items():
        default = "" if field.is_required() else json.dumps(field.default).strip('"')
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        listed = f" One of {', '.join(choices)}." if len(choices) > 1 else ""
        changes = "live" if traits & LIVE else "fixed" if traits & FIXED else "on resume"
        yield Row(
            name=name,
            default=AUTO if traits & DERIVED else default,
            changes=f"{changes}, inherited" if traits & INHERITED else changes,
            text=f"{field.description}{listed}",
        )


def rows_by_heading() -> dict[str, list[Row]]:
    by_name = {row.name: row for row in rows()}
    main = "The settings that matter most, for --set and config files"
    found = {main: [by_name.pop(name) for name in MAIN_SETTINGS]}
    for name, row in by_name.items():
        group = name.rpartition(".")[0]
        found.setdefault(f"Settings in {group}" if group else "Other settings", []).append(row)
    return found


def markdown_table() -> str:
    lines = [
        f"| `{row.name}` | {row.default and f'`{row.default}`'} | {row.changes} | {row.text} |"
        for row in rows()
    ]
    return "\n".join(["| Setting | Default | Changes | Meaning |", "|---|---|---|---|", *lines, ""])


def config_file_text(config: Config) -> str:
    asked = config.stored()
    chosen = {CHOSEN: asked.pop(CHOSEN)}
    return yaml_text.dump(asked) + _ABOUT_CHOSEN + yaml_text.dump(chosen)


if __name__ == "__main__":
    print(markdown_table(), end="")
