"""Puts the tables that a benchmark printed into their places in docs/benchmarks.md.

python benchmarks/learner.py | python benchmarks/tables.py
"""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/benchmarks.md"
NAMED_TABLE = re.compile(r"^<!-- (?P<name>.+) -->\n(\|.*\n)*", re.MULTILINE)


def print_table(name: str, header: list[str], rows: list[list[object]]) -> None:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (header, *rows)]
    print(f"<!-- {name} -->", lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n")


def with_tables(page: str, printed: str) -> str:
    """`page` with each printed table in place of the one that has its name."""
    tables = {found["name"]: found[0] for found in NAMED_TABLE.finditer(printed)}
    places = {found["name"] for found in NAMED_TABLE.finditer(page)}
    if homeless := sorted(tables.keys() - places):
        raise LookupError(f"The page has no line <!-- {homeless[0]} --> to put that table under.")
    return NAMED_TABLE.sub(lambda found: tables.get(found["name"], found[0]), page)


if __name__ == "__main__":
    printed = sys.stdin.read()
    print(printed, end="")
    PAGE.write_text(with_tables(PAGE.read_text(), printed))
