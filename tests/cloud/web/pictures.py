"""`python -m tests.cloud.web.pictures [FOLDER [STORE]]`: screenshots of the made-up chain of shops.

It makes docs/guides/dashboard.png again. Given a folder, it puts a picture of each page there, at three widths, light
and dark; given a store too, the pictures are of that store.
"""

import itertools
import re
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from podcourier.cloud.store.database import open_store
from tests.cloud.web.harbour import harbour_rules, open_harbour
from tests.cloud.web.night import CRASH_LOOP, PAST_OUTAGE, play_night
from tests.support.manual import DOCS
from tests.support.programs import find_program
from tests.support.samples.sites import assess
from tests.support.web import served

SHOPS = 176
WIDTHS = (1280, 1024, 375)
PAGES = {
    "fleet": "?group_by=region",
    "incidents": "incidents?state=all",
    "incident": f"incident?id={CRASH_LOOP}",
    "past-incident": f"incident?id={PAST_OUTAGE}",
    "nodes": "nodes",
    "node": "node?node=shop-001",
    "offline-node": "node?node=shop-002",
    "pods": "pods?show=not-ready",
    "pod": "pod?node=shop-001&uid=uid-pos",
    "stale-pod": "pod?node=shop-002&uid=uid-pos",
    "workloads": "workloads",
    "workload": "workload?workload=pos",
    "harbour": "node?node=harbour",
    "crashed-pod": "pod?node=harbour&uid=uid-till",
    "availability": "availability?by=region",
    "search": "search?q=printer",
}


@contextmanager
def made_up_store(with_harbour):
    with tempfile.TemporaryDirectory() as folder, closing(open_store(db := f"{folder}/store.db")) as database:
        if with_harbour:
            open_harbour(database)
        play_night(database, SHOPS)
        if with_harbour:
            assess(database, rules=harbour_rules())  # The night was assessed with no rules.
        yield db


@contextmanager
def camera(db):
    with served(db) as client, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))

        @contextmanager
        def visit(address):
            with browser.new_page(locale="en-US") as page:
                page.goto(f"{client.url}#/{address}", wait_until="networkidle")
                expect(page.locator("h1")).to_be_visible(timeout=60_000)
                expect(page.get_by_text(re.compile("^(Counting|Adding up).*…$"))).to_have_count(
                    0, timeout=60_000
                )
                yield page

        yield visit


def take_readme_picture(db):
    """The front page, down to the end of the incidents and the map."""
    with camera(db) as visit, visit(PAGES["fleet"]) as page:
        page.set_viewport_size({"width": WIDTHS[0], "height": 600})
        box = page.locator(".overview").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTHS[0], "height": box["y"] + box["height"] + 15}
        page.screenshot(path=DOCS / "guides/dashboard.png", full_page=True, clip=clip)


def take_each_page(db, folder, pages=PAGES):
    with camera(db) as visit:
        for name, address in pages.items():
            with visit(address) as page:
                for width, theme in itertools.product(WIDTHS, ("light", "dark")):
                    page.set_viewport_size({"width": width, "height": 600})
                    page.emulate_media(color_scheme=theme)
                    expect(page.locator("html")).to_have_attribute("data-theme", theme)
                    page.screenshot(path=Path(folder) / f"{name}-{width}-{theme}.png", full_page=True)


def main(folder=None, store=None):
    if store:
        take_each_page(store, folder)
        return
    with made_up_store(bool(folder)) as db:
        take_each_page(db, folder) if folder else take_readme_picture(db)


if __name__ == "__main__":
    main(*sys.argv[1:])
