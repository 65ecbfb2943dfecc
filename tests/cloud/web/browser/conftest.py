from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from podcourier.cloud.store.database import open_store
from tests.cloud.web.harbour import open_harbour
from tests.cloud.web.night import play_night
from tests.cloud.web.shops import open_shops
from tests.support.programs import find_program
from tests.support.web import served

expect.set_options(timeout=60_000)


def _serve_filled(folders, fill):
    store = str(folders.mktemp("shared") / "store.db")
    with closing(open_store(store)) as database:
        fill(database)
    with served(store) as client:
        yield client


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    """A client of the made-up chain, which no test changes."""
    yield from _serve_filled(tmp_path_factory, open_shops)


@pytest.fixture(scope="package")
def night(tmp_path_factory):
    """As `fleet`, with labels, logs and incidents."""
    yield from _serve_filled(tmp_path_factory, play_night)


@pytest.fixture(scope="package")
def harbour(tmp_path_factory):
    """A client of one site whose last day has each kind of outage."""
    yield from _serve_filled(tmp_path_factory, open_harbour)


@pytest.fixture(scope="package")
def browser():
    """Playwright keeps an event loop running in this thread, so it must stop before other tests start."""
    chromium = find_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page on which no script may fail, break the content policy or load from elsewhere."""
    context = browser.new_context(viewport={"width": 1360, "height": 900})
    context.set_default_timeout(60_000)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    page.on("console", on_console)
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request))
    yield page
    context.close()
    assert faults == []
