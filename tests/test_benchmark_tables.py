import re

import pytest

from benchmarks import tables
from tests.support import ROOT

PAGE = "Before.\n\n<!-- a -->\n| Old |\n|---|\n| 1 |\n\nBetween.\n\n<!-- b -->\n| Kept |\n|---|\n"


def test_a_printed_table_replaces_the_one_with_its_name_and_nothing_else(capsys):
    print("A line that is no table.")
    tables.print_table("a", ["New", "er"], [[2, r"\1"], [3, 4]])
    new = "| New | er |\n|---|---|\n| 2 | \\1 |\n| 3 | 4 |\n"
    wanted = PAGE.replace("| Old |\n|---|\n| 1 |\n", new)
    assert tables.with_tables(PAGE, capsys.readouterr().out) == wanted


def test_a_table_that_has_no_place_is_not_dropped_in_silence():
    with pytest.raises(LookupError, match="<!-- c -->"):
        tables.with_tables(PAGE, "<!-- c -->\n| New |\n|---|\n")


def test_every_table_of_figures_has_a_name_of_its_own():
    page = (ROOT / "docs/benchmarks.md").read_text()
    names = [found["name"] for found in tables.NAMED_TABLE.finditer(page)]
    assert len(set(names)) == len(re.findall(r"^\|---", page, re.MULTILINE))
