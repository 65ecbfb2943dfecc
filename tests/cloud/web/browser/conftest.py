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
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture(scope="package")
def tab(browser):
    """The tests share one, since a new window and its renderers cost more than most tests do."""
    tab = browser.new_page()
    tab.set_default_timeout(60_000)
    return tab


@pytest.fixture
def page(tab):
    """A blank page on which no script may fail or break the content policy, which forbids loading from elsewhere."""
    faults = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def on_error(error):
        faults.append(error)

    tab.set_viewport_size({"width": 1360, "height": 900})
    tab.emulate_media(color_scheme="light")
    tab.mouse.move(0, 0)
    tab.on("console", on_console)
    tab.on("pageerror", on_error)
    yield tab
    tab.remove_listener("console", on_console)
    tab.remove_listener("pageerror", on_error)
    tab.unroute_all(behavior="ignoreErrors")
    if tab.url.startswith("http:"):
        tab.evaluate("localStorage.clear()")  # A later test may get the same port.
    tab.goto("about:blank")
    assert faults == []
