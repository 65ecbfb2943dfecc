import re
import shlex

import pytest

from tests.support.manual import DOCS
from tests.support.programs import ROOT, podcourier
from tests.support.sites import FakeSite, record

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readme_lists_each_page():
    assert [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()
    ] == []


def test_the_readmes_questions_get_their_answers(db, database):
    FakeSite(database, "shop-17").report(record("pos", waiting="CrashLoopBackOff"))
    FakeSite(database, "shop-18").report(record("pos", image="shop/pos:2"))
    commands = re.findall(r"`podcourier ((?:get|sql|history) [^`]*)`", PAGES[0].read_text())
    answers = [podcourier(*shlex.split(command), "--db", db).stdout for command in commands]
    assert [re.findall(r"shop-\d+", answer) for answer in answers] == [
        ["shop-17"],
        ["shop-17", "shop-18"],
        ["shop-17"],
        ["shop-17"],
    ]
