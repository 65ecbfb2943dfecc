"""`python -m tests.cloud.web.pictures [FOLDER]`: screenshots of the made-up chain of shops.

It makes docs/guides/dashboard.png again or, given a folder, a picture of each page, wide and narrow, light and dark.
"""

import itertools
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from podcourier.cloud.store.database import open_store
from tests.cloud.web.shops import open_shops
from tests.support.manual import DOCS
from tests.support.programs import find_program
from tests.support.web import served

SHOPS, WIDE, NARROW = 220, 1360, 375
PAGES = {
    "fleet": "",
    "nodes": "nodes",
    "node": "node?node=shop-001",
    "offline-node": "node?node=shop-002",
    "pods": "pods",
    "pod": "pod?node=shop-001&uid=uid-pos",
    "stale-pod": "pod?node=shop-002&uid=uid-pos",
    "workloads": "workloads",
    "workload": "workload?workload=pos",
    "search": "search?q=pos",
}


@contextmanager
def camera():
    with tempfile.TemporaryDirectory() as folder, closing(open_store(db := f"{folder}/store.db")) as database:
        open_shops(database, SHOPS)
        with served(db) as client, sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=find_program("chromium"))

            def take(path, address, width, theme):
                viewport = {"width": width, "height": 600}
                with browser.new_page(viewport=viewport, color_scheme=theme, locale="en-US") as page:
                    page.goto(f"{client.url}#/{address}")
                    expect(page.locator("#freshness")).to_have_text("Live", timeout=60_000)
                    expect(page.get_by_text("Counting images")).to_have_count(0, timeout=60_000)
                    page.screenshot(path=path, full_page=True)

            yield take


def main(folder=None):
    with camera() as take:
        if folder is None:
            take(DOCS / "guides/dashboard.png", PAGES["fleet"], WIDE, "light")
            return
        for name, width, theme in itertools.product(PAGES, (WIDE, NARROW), ("light", "dark")):
            take(Path(folder) / f"{name}-{width}-{theme}.png", PAGES[name], width, theme)


if __name__ == "__main__":
    main(*sys.argv[1:])
