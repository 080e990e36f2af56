import re

import pytest

import dist_pg
from dist_pg.config import Config, reference
from dist_pg.learning import loss
from dist_pg.version import __version__
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CALLBACK_NAMES = [f"run.{name}" for name in ("state", *vars(dist_pg.Run))]


def test_the_settings_page_has_the_codes_own_table():
    assert (ROOT / "docs/settings.md").read_text().endswith(reference.markdown_table())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
    named = set(
        re.findall(r"`((?:sampling|learner|guide|cluster|run|evaluation)\.[a-z_]+)[`:=]", text)
    )
    assert named - {"run.json"} - set(CALLBACK_NAMES) <= Config.settings().keys()


def test_the_loss_has_a_formula_for_each_term():
    section = (ROOT / "docs/estimators.md").read_text().partition("## The loss")[2]
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", section.partition("\n## ")[0])) == set(loss.TERMS)


def test_the_design_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/design.md").read_text())
    files = [f"/{each}" for top in ("dist_pg", "tests") for each in (ROOT / top).rglob("*.py")]
    assert named
    assert [name for name in named if not any(file.endswith(f"/{name}") for file in files)] == []


def test_the_changelog_begins_with_this_version():
    assert re.search("(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text())[1] == __version__
