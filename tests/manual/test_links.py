import importlib.util
import re
import shlex
import time

import pytest

from podcourier.cloud.labels.writing import label_sites
from tests.support.manual import DOCS
from tests.support.programs import ROOT, podcourier
from tests.support.samples.incidents import add_incident
from tests.support.samples.sites import FakeSite, assess, record

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
INDEX = DOCS / "README.md"
PACKAGE = ROOT / "services/podcourier"
TOP_FOLDERS = (".ci", "benchmarks", "deploy", "docs", "migrations", "schemas", "scripts", "services", "tests")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_each_link_leads_somewhere(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_index_lists_each_page_with_its_purpose():
    listed = re.findall(r"^\| \[.+\]\((.+\.md)\) \| \S.+ \|$", INDEX.read_text(), re.MULTILINE)
    assert sorted(DOCS / path for path in listed) == [page for page in PAGES[1:] if page != INDEX]
    assert "(docs/README.md)" in PAGES[0].read_text()


@each_page
def test_each_path_in_backticks_exists(page):
    """A path counts if it starts with a folder of the repository, or of the package `podcourier`."""
    starts = dict.fromkeys(TOP_FOLDERS, ROOT) | {path.name: PACKAGE for path in PACKAGE.iterdir()}
    paths = re.findall(r"`(([\w.]+)/[-\w.*/]*)`", page.read_text())
    assert [
        path for path, start in paths if start in starts and not any(starts[start].glob(path.rstrip("/")))
    ] == []


@each_page
def test_each_module_to_run_exists(page):
    modules = re.findall(r"python -m ([\w.]+)", page.read_text())
    assert [module for module in modules if not importlib.util.find_spec(module)] == []


def test_the_readmes_questions_get_their_answers(store, sqlite_database):
    FakeSite(sqlite_database, "shop-17").report(record("pos", waiting="CrashLoopBackOff"))
    FakeSite(sqlite_database, "shop-18").report(record("pos", image="shop/pos:2"))
    label_sites(sqlite_database, {"shop-17": {"region": "north"}})
    assess(sqlite_database)
    add_incident(sqlite_database, "workload-down", "shop-17", time.time(), workload="pos")
    commands = re.findall(r"`podcourier ((?:get|rollout|availability|history) [^`]*)`", PAGES[0].read_text())
    answers = [podcourier(*shlex.split(command), "--db", store, check=False).stdout for command in commands]
    assert [sorted(set(re.findall(r"shop-\d+|north", answer))) for answer in answers] == [
        *[["shop-17"]] * 4,
        ["shop-17", "shop-18"],
        ["north"],
    ]
